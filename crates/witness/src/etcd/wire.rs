//! The few fields of etcd's `etcdserverpb` messages that a register needs.
//!
//! A `oneof` is written as optional fields, which is the same on the wire.

use prost::Message;

pub const RANGE: &str = "/etcdserverpb.KV/Range";
pub const TXN: &str = "/etcdserverpb.KV/Txn";

/// `Compare.target`. The comparison is for equality, which is the default.
pub const CREATE_REVISION: i32 = 1;
pub const VALUE: i32 = 3;

/// Linearizable, which is the default.
#[derive(Message)]
pub struct RangeRequest {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
}

#[derive(Message)]
pub struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    pub kvs: Vec<KeyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(bytes, tag = 5)]
    pub value: Vec<u8>,
}

#[derive(Message)]
pub struct PutRequest {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
}

#[derive(Message)]
pub struct Compare {
    #[prost(int32, tag = 2)]
    pub target: i32,
    #[prost(bytes, tag = 3)]
    pub key: Vec<u8>,
    #[prost(int64, optional, tag = 5)]
    pub create_revision: Option<i64>,
    #[prost(bytes, optional, tag = 7)]
    pub value: Option<Vec<u8>>,
}

#[derive(Message)]
pub struct RequestOp {
    #[prost(message, optional, tag = 1)]
    pub range: Option<RangeRequest>,
    #[prost(message, optional, tag = 2)]
    pub put: Option<PutRequest>,
}

#[derive(Message)]
pub struct ResponseOp {
    #[prost(message, optional, tag = 1)]
    pub range: Option<RangeResponse>,
}

#[derive(Message)]
pub struct TxnRequest {
    #[prost(message, repeated, tag = 1)]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<RequestOp>,
    #[prost(message, repeated, tag = 3)]
    pub failure: Vec<RequestOp>,
}

#[derive(Message)]
pub struct TxnResponse {
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
    #[prost(message, repeated, tag = 3)]
    pub responses: Vec<ResponseOp>,
}
