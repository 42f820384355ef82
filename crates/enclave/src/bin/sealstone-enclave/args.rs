//! The program's arguments. They are those of `sealstone serve --sealed`, so that one manifest
//! starts either program. No option takes a key, or turns off TLS.

use std::net::SocketAddr;
use std::path::PathBuf;

use enclave::output::Log;
use enclave::parse;
use enclave::store::Resources;
use lexopt::Arg::{Long, Short, Value};
use lexopt::{Error, Parser, ValueExt};

pub const HELP: &str = "\
Sealstone's server for an enclave. It starts with no key, and waits for `sealstone unseal`.

Usage: sealstone-enclave [serve --sealed] --dir <DIR> --listen <ADDR> [OPTIONS]

Options:
      --dir <DIR>                  The store's directory
      --listen <ADDR>              The IP address and port to listen on; port 0 takes a free one
      --peer-listen <ADDR>         Be a cluster's member, and listen for the others here
      --peer-address <HOST:PORT>   Where they reach it, if not at --peer-listen
      --collateral <FILE>          This platform's collateral, with which they can admit it
      --owner-ca <FILE>            Let only the holder of this CA's key unseal
      --metrics-listen <ADDR>      Also serve /metrics and /healthz here, in plain HTTP
      --memory-budget <SIZE>       Trusted memory for the engine [default: 256MiB]
      --host-memory <FILE>         A scratch file to map for sealed data outside trusted memory
      --host-memory-size <SIZE>    The size of that file [default: 1GiB]
      --witness-timeout <SECONDS>  How long to try to reach the witnesses [default: 5]
      --cache-dir <DIR>            Where to cache what is read from S3 [default: --dir]
      --cache-size <SIZE>          The size of that cache [default: 1GiB]
      --log-level <LEVEL>          off, error, warn, info, debug or trace [default: info]
      --log-format <FORMAT>        text, or json for one object on each line [default: text]
      --sealed                     Changes nothing, since this server always starts sealed
  -h, --help                       Print help
  -V, --version                    Print version";

/// What the arguments ask for.
pub enum Request {
    Help,
    Version,
    Serve(Box<Args>),
}

pub struct Args {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    pub peer_listen: Option<SocketAddr>,
    pub peer_address: Option<String>,
    pub collateral: Option<PathBuf>,
    pub metrics_listen: Option<SocketAddr>,
    pub owner_ca: Option<PathBuf>,
    pub resources: Resources,
    pub log: Log,
}

pub fn parse(mut parser: Parser) -> Result<Request, Error> {
    let mut dir = None;
    let mut listen = None;
    let mut peer_listen = None;
    let mut peer_address = None;
    let mut collateral = None;
    let mut metrics_listen = None;
    let mut owner_ca = None;
    let mut resources = Resources::default();
    let mut log = Log::default();
    while let Some(argument) = parser.next()? {
        let name = match argument {
            Short('h') | Long("help") => return Ok(Request::Help),
            Short('V') | Long("version") => return Ok(Request::Version),
            Long("sealed") => continue,
            Value(command) if command == "serve" => continue,
            Long(name) => format!("--{name}"),
            other => return Err(other.unexpected()),
        };
        let option = Flag { name: &name, parser: &mut parser };
        match name.as_str() {
            "--dir" => option.path(&mut dir),
            "--listen" => option.value(&mut listen, parse::address),
            "--peer-listen" => option.value(&mut peer_listen, parse::address),
            "--peer-address" => option.value(&mut peer_address, parse::peer_address),
            "--collateral" => option.path(&mut collateral),
            "--owner-ca" => option.path(&mut owner_ca),
            "--metrics-listen" => option.value(&mut metrics_listen, parse::address),
            "--memory-budget" => option.value(&mut resources.memory_budget, parse::size),
            "--host-memory" => option.path(&mut resources.host_memory),
            "--host-memory-size" => option.value(&mut resources.host_memory_size, parse::size),
            "--witness-timeout" => option.value(&mut resources.witness_timeout, parse::seconds),
            "--cache-dir" => option.path(&mut resources.cache_dir),
            "--cache-size" => option.value(&mut resources.cache_size, parse::size),
            "--log-level" => option.value(&mut log.level, Log::parse_level),
            "--log-format" => option.value(&mut log.format, Log::parse_format),
            _ => Err(Error::UnexpectedOption(name.clone())),
        }?;
    }
    let dir = dir.ok_or("a sealed server needs --dir DIR")?;
    let listen = listen.ok_or("a sealed server needs --listen ADDR")?;
    if peer_address.is_some() && peer_listen.is_none() {
        return Err("--peer-address goes with --peer-listen".into());
    }
    if collateral.is_some() && peer_listen.is_none() {
        return Err("--collateral goes with --peer-listen".into());
    }
    let args = Args {
        dir,
        listen,
        peer_listen,
        peer_address,
        collateral,
        metrics_listen,
        owner_ca,
        resources,
        log,
    };
    Ok(Request::Serve(Box::new(args)))
}

/// An option whose name has been read, and whose value comes next.
struct Flag<'a> {
    name: &'a str,
    parser: &'a mut Parser,
}

impl Flag<'_> {
    fn path(self, slot: &mut Option<PathBuf>) -> Result<(), Error> {
        let path = self.parser.value()?;
        if path.is_empty() {
            return Err(Error::MissingValue { option: Some(self.name.into()) });
        }
        self.set(slot, path.into())
    }

    fn value<T>(
        self,
        slot: &mut Option<T>,
        parse: fn(&str) -> Result<T, &'static str>,
    ) -> Result<(), Error> {
        let text = self.parser.value()?.string()?;
        let invalid = |expected| format!("invalid value {text:?} for {}: {expected}", self.name);
        let value = parse(&text).map_err(invalid)?;
        self.set(slot, value)
    }

    fn set<T>(self, slot: &mut Option<T>, value: T) -> Result<(), Error> {
        match slot.replace(value) {
            Some(_) => Err(format!("{} is given twice", self.name).into()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use enclave::output::{Format, Level};

    use super::*;

    #[test]
    fn the_log_is_chosen_as_for_serve() {
        let words = "--dir d --listen 127.0.0.1:0 --log-level debug --log-format json";
        let Ok(Request::Serve(args)) = parse(Parser::from_args(words.split(' '))) else { panic!() };
        assert!(matches!(args.log, Log { level: Some(Level::DEBUG), format: Some(Format::Json) }));
        let refusal = parse(Parser::from_args(["--log-level", "3"])).err().unwrap();
        assert!(refusal.to_string().contains("debug or trace"));
    }
}
