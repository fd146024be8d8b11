//! The control plane: gRPC over the operator actions.

pub mod endpoint;
pub mod proto;
pub mod services;
