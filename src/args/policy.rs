//! The arguments of `cluster policy`, and of `collateral`.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use clap::{Args, Subcommand};
use owner::Measurement;

use super::help::Help;
use super::help::Shared::*;
use super::unseal::TcbUpdate;

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Let the members admit these enclaves, in the place of any earlier policy
    #[command(uses = [Server, Expect])]
    #[command(example = "cluster policy set --ca ca --mrenclave $MRENCLAVE\n\
        --endpoint https://db:7700 --identity ca/owner")]
    Set(PolicyArgs),
    /// Show the policy, and the build that each member runs
    #[command(uses = [Server, Expect, Json])]
    #[command(example = "cluster policy show --endpoint https://db:7700 --identity ca/owner")]
    Show,
    /// Let them admit nobody, so that only `unseal` brings a member back
    #[command(uses = [Server, Expect])]
    #[command(example = "cluster policy clear --endpoint https://db:7700 --identity ca/owner")]
    Clear,
}

#[derive(Args)]
pub struct PolicyArgs {
    /// The directory that `ca init` made
    #[arg(long, value_name = "DIR")]
    pub ca: PathBuf,
    /// The measurement of a build to admit; repeat for more
    #[arg(long, value_name = "HEX", required = true)]
    pub mrenclave: Vec<Measurement>,
    /// Refuse collateral from before this day [default: 30 days ago]
    ///
    /// The day is in UTC, such as 2027-01-31.
    #[arg(long, value_name = "DATE", value_parser = parse_day)]
    pub min_collateral_date: Option<u64>,
    /// Refuse collateral whose tcbEvaluationDataNumber is below this
    #[arg(long, value_name = "N")]
    pub min_tcb_evaluation: Option<u32>,
    /// A TCB status to accept beside UpToDate; repeat for more
    ///
    /// An example is SWHardeningNeeded.
    #[arg(long, value_name = "STATUS")]
    pub accept_tcb: Vec<String>,
    /// Another name under which clients reach a member; repeat for more
    ///
    /// The names and addresses of the endpoints and of the peers need not be given.
    #[arg(long = "host", value_name = "NAME")]
    pub hosts: Vec<String>,
}

#[derive(Args)]
pub struct CollateralArgs {
    /// The file to write, which is the member's --collateral
    pub file: PathBuf,
    /// The PCCS to ask
    #[arg(long, value_name = "URL")]
    pub pccs: String,
    /// Its CA if that is not a public one, or its own certificate (PEM)
    #[arg(long, value_name = "FILE")]
    pub pccs_ca: Option<PathBuf>,
    /// Which of Intel's TCB evaluations to ask it for [default: standard]
    #[arg(long, value_name = "UPDATE", hide_short_help = true)]
    pub tcb_update: Option<TcbUpdate>,
}

/// The Unix time at which the day begins.
fn parse_day(text: &str) -> Result<u64, &'static str> {
    let time = humantime::parse_rfc3339(&format!("{}T00:00:00Z", text.trim())).ok();
    let since = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since.map(|it| it.as_secs()).ok_or("expected a day such as 2027-01-31")
}
