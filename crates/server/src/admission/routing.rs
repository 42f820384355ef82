//! From the head of a request to the method that it asks for.

use etcd::gateway;
use hyper::{Method, header::ORIGIN};
use rpc::Exchange;
use tonic::Status;

use super::rules::Rule;

/// Finds the call's rule. If the call is for etcd's gateway, it is translated from then on.
pub(super) fn route(exchange: &mut Exchange) -> Result<Rule, Status> {
    let path = exchange.uri().path();
    if exchange.is_grpc() {
        let is_left_out =
            path.starts_with("/etcdserverpb.Cluster/") || path.ends_with("/Downgrade");
        let missing = || if is_left_out { gateway::unsupported() } else { no_such_method() };
        return Rule::find(path).ok_or_else(missing);
    }
    let Some(route) = gateway::route(path) else { return Ok(Rule::PAGES) };
    let (method, json) = gateway::method(route)?;
    if exchange.method() != Method::POST {
        return Err(Status::unimplemented("Method Not Allowed"));
    }
    // Any web page can have a browser post to a server that the browser reaches.
    if exchange.headers().contains_key(ORIGIN) {
        return Err(Status::permission_denied("requests from web pages are refused"));
    }
    exchange.translate(json);
    Rule::find(method).ok_or_else(no_such_method)
}

pub(super) fn no_such_method() -> Status {
    Status::unimplemented("this server has no such method")
}
