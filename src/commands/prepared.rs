//! `prepared`: lists and decides the transactions whose coordinator has left them prepared.

use crate::args::{PreparedCommand, StoreArgs};
use crate::failure::Result;
use crate::output;
use crate::store::{self, Access};

pub fn run(store: &StoreArgs, command: PreparedCommand) -> Result<()> {
    match command {
        PreparedCommand::List => {
            store::with(store, Access::Read, |store| output::names(&store.prepared()?))
        }
        PreparedCommand::Commit { name } => {
            store::with(store, Access::Write, |store| store.commit_prepared(&name))
        }
        PreparedCommand::Rollback { name } => {
            store::with(store, Access::Write, |store| store.rollback_prepared(&name))
        }
    }
}
