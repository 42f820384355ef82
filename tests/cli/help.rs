//! Help and completions. The unit tests of `src/args/read.rs` check the help of every command.

use std::process::Command;

use crate::support::{Run, Sandbox, has};

#[test]
fn help_shows_only_the_options_that_a_command_uses() {
    let sandbox = Sandbox::new();
    for (command, shown, hidden) in [
        ("keygen --help", "--witness --log-level", "--dir --endpoint --json"),
        ("get -h", "--dir --endpoint --keyspace --json", "--memory-budget --tls-ca --log-level"),
        ("get --help", "--memory-budget --tls-ca --freshness", "--durability"),
        ("init --help", "--dir --suite", "--endpoint --identity --expect"),
        ("cluster status --help", "--endpoint --json", "--dir --key-file --keyspace"),
        ("backup prune --help", "--key-file --keep", "--dir --endpoint"),
        ("serve -h", "--listen --dir", "--etcd-max-txn-ops --endpoint"),
        ("serve --help", "--etcd-max-txn-ops", "--endpoint --keyspace"),
    ] {
        let help = sandbox.run(command).ok();
        let lists = |flag| help.lines().any(|line| line.split_whitespace().next() == Some(flag));
        assert!(shown.split(' ').all(lists) && !hidden.split(' ').any(lists), "{help}");
        assert!(help.contains("\nExample: sealstone "), "{help}");
    }
}

#[test]
fn each_shell_has_a_script_and_bash_completes_with_its_own() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = sandbox.run(&format!("completions {shell}")).ok();
        assert!(script.contains("keys-only"), "{shell}");
        sandbox.write(shell, script);
    }
    sandbox.run("completions dos").fails(2, "zsh");
    if !has("bash") {
        return;
    }
    for (command, begun, offered) in [
        ("prepared", "ro", "rollback"),
        ("get", "--key", "--key-file --keyspace"),
        ("keygen", "--j", ""),
    ] {
        let complete = format!(
            ". ./bash; COMP_WORDS=(sealstone {command} {begun}); COMP_CWORD=2; \
             _sealstone sealstone {begun} {command}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = Command::new("bash");
        bash.current_dir(sandbox.path("")).args(["-c", &complete]);
        assert_eq!(Run::of(&mut bash, b"").ok().trim(), offered);
    }
}
