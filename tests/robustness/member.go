package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// A member is one server's process and directory. It keeps its addresses across restarts.
type member struct {
	name, dir            string
	address, peerAddress string
	command              []string

	process *os.Process
	exited  chan struct{}
}

func (m *member) url() string     { return "http://" + m.address }
func (m *member) peerURL() string { return "http://" + m.peerAddress }
func (m *member) logFile() string { return m.dir + ".log" }
func (m *member) oldCopy() string { return m.dir + ".old" }

func (m *member) start() error {
	output, err := os.OpenFile(m.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.Command(m.command[0], m.command[1:]...)
	command.Stdout, command.Stderr = output, output
	// No member outlives this program, however it ends.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	m.process, m.exited = command.Process, exited
	go func() {
		command.Wait()
		close(exited)
	}()
	return nil
}

func (m *member) checkRunning() error {
	select {
	case <-m.exited:
		return fmt.Errorf("%s has exited by itself", m.name)
	default:
		return nil
	}
}

func (m *member) kill() error {
	err := m.process.Kill()
	<-m.exited
	return err
}

// pause returns once every thread of the process has stopped.
func (m *member) pause() error {
	if err := m.process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	_, err := syscall.Wait4(m.process.Pid, nil, syscall.WUNTRACED, nil)
	return err
}

func (m *member) resume() error {
	return m.process.Signal(syscall.SIGCONT)
}

// copyDir keeps the directory as a crash at this moment would leave it.
func (m *member) copyDir() error {
	if err := m.pause(); err != nil {
		return err
	}
	if err := os.CopyFS(m.oldCopy(), os.DirFS(m.dir)); err != nil {
		return err
	}
	return m.resume()
}

func (m *member) startWiped() error {
	if err := os.RemoveAll(m.dir); err != nil {
		return err
	}
	return m.start()
}

func (m *member) startRolledBack() error {
	if err := os.RemoveAll(m.dir); err != nil {
		return err
	}
	if err := os.CopyFS(m.dir, os.DirFS(m.oldCopy())); err != nil {
		return err
	}
	return m.start()
}
