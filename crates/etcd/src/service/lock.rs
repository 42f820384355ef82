//! The Lock service.

use tonic::Status;

use super::kv;
use super::queue::Place;
use crate::call::Call;
use crate::error::Result;
use crate::wire::{DeleteRangeRequest, lock::*};

pub(super) async fn lock(call: Call, request: LockRequest) -> Result<LockResponse> {
    let mut place = Place::take(&call, &request.name, request.lease, None).await?;
    let header = place.reach_front().await?;
    header.ok_or_else(|| Status::unknown("mutex: session is expired"))?;
    Ok(LockResponse { header, key: place.key.clone() })
}

pub(super) async fn unlock(call: Call, request: UnlockRequest) -> Result<UnlockResponse> {
    let delete = DeleteRangeRequest { key: request.key, ..Default::default() };
    Ok(UnlockResponse { header: kv::delete_range(call, delete).await?.header })
}
