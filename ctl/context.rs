//! What a command runs with.

use leveret::control::proto::{Resource, Scope};

use crate::{
    client::{Client, Dialer},
    error::Result,
    options::Options,
    output::Output,
};

pub struct Context {
    pub client: Client,
    pub out: Output,
    pub vhost: String,
    pub names_vhost: bool,
}

impl Context {
    pub async fn connect(options: &Options) -> Result<Self> {
        let client = Dialer::new(options)?.connect().await?;
        Ok(Self { client, out: Output::new(options), vhost: options.vhost.clone(), names_vhost: options.names_vhost })
    }

    pub fn scope(&self) -> Scope {
        Scope { vhost: Some(self.vhost.clone()) }
    }

    pub fn resource(&self, name: String) -> Resource {
        Resource { vhost: self.vhost.clone(), name }
    }
}
