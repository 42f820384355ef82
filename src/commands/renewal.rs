//! A server's certificates, as files that may be renewed while it runs.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use server::Transport;
use zeroize::Zeroizing;

use crate::failure::{Failure, Result};
use crate::{files, output};

const LOOK_EVERY: Duration = Duration::from_secs(1);

type Pem = Zeroizing<Vec<u8>>;
type Build<const N: usize> = fn(&[Pem; N]) -> std::result::Result<Transport, server::Error>;

/// TLS from the files of a certificate and its key. It follows their changes.
pub fn tls(paths: [PathBuf; 2]) -> Result<Transport> {
    Files::follow(paths, |[certificate, key]| Transport::tls(certificate, key))
}

/// The same, with the files of the clients' CA and of the owner's certificate after those.
pub fn mutual_tls(paths: [PathBuf; 4]) -> Result<Transport> {
    Files::follow(paths, |[certificate, key, ca, owner]| {
        Transport::mutual_tls(certificate, key, ca, owner)
    })
}

struct Files<const N: usize> {
    paths: [PathBuf; N],
    /// What the transport was last made from.
    in_use: [Pem; N],
    build: Build<N>,
    transport: Transport,
}

impl<const N: usize> Files<N> {
    /// Makes the transport, and a thread that renews it for the life of the process.
    fn follow(paths: [PathBuf; N], build: Build<N>) -> Result<Transport> {
        let mut in_use = std::array::from_fn(|_| Pem::default());
        for (pem, path) in in_use.iter_mut().zip(&paths) {
            *pem = files::read_secret(path)?;
        }
        let transport = build(&in_use).map_err(Failure::bad_input)?;
        // A pipe gives its contents only once.
        let is_followed = paths.each_ref().map(|path| path.is_file());
        let mut files = Self { paths, in_use, build, transport: transport.clone() };
        let mut reported = None;
        let follow = move || {
            loop {
                thread::sleep(LOOK_EVERY);
                let failure = files.renew(is_followed).err().map(|it| it.message);
                if let Some(why) = failure.as_ref().filter(|_| failure != reported) {
                    output::note(format_args!("sealstone: warning: kept the certificates: {why}"));
                }
                reported = failure;
            }
        };
        thread::Builder::new()
            .name("renewal".into())
            .spawn(follow)
            .map_err(Failure::other_error)?;
        Ok(transport)
    }

    /// Takes the files up if they have changed. After a failure, nothing has been taken.
    fn renew(&mut self, is_followed: [bool; N]) -> Result<()> {
        let mut now = self.in_use.clone();
        for ((pem, path), _) in now.iter_mut().zip(&self.paths).zip(is_followed).filter(|it| it.1) {
            *pem = files::read_secret(path)?;
        }
        if now == self.in_use {
            return Ok(());
        }
        let renewed = (self.build)(&now).map_err(Failure::bad_input)?;
        self.transport.renew(&renewed).map_err(Failure::bad_input)?;
        output::note("Took up the renewed certificates.");
        if !renewed.has_owner_of(&self.transport) {
            output::note("Their other owner counts after `access replace-owner`, or a restart.");
        }
        self.in_use = now;
        Ok(())
    }
}
