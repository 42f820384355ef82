//! `collateral`: fetches what a sealed member shows its cluster beside its quote. It needs no secret.

use std::path::Path;

use owner::Collateral;

use crate::args::{CollateralArgs, StoreArgs, TcbUpdate};
use crate::failure::{Failure, Result};
use crate::{files, output};

pub fn fetch(store: &StoreArgs, args: &CollateralArgs) -> Result<()> {
    let endpoints = store.endpoints();
    let [endpoint] = endpoints.as_slice() else {
        return Err(Failure::usage("name one sealed member with --endpoint URL"));
    };
    let source = pccs(&args.pccs, args.pccs_ca.as_deref(), args.tcb_update)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let json = runtime.map_err(Failure::other_error)?.block_on(source.for_server(endpoint))?;
    files::replace(&args.file, &json)?;
    output::note(format_args!("Wrote {}.", args.file.display()));
    Ok(())
}

pub(super) fn pccs(url: &str, ca: Option<&Path>, update: Option<TcbUpdate>) -> Result<Collateral> {
    let ca = ca.map(files::read_secret).transpose()?;
    let pccs = Collateral::from_pccs(url, ca.as_ref().map(|pem| pem.as_slice()))?;
    Ok(if update == Some(TcbUpdate::Early) { pccs.early() } else { pccs })
}
