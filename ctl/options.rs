//! The flags that every command takes.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The broker's control socket or HOST:PORT [default: the local broker]
    #[arg(short, long, global = true, env = "CTL_NODE", hide_env_values = true)]
    pub node: Option<String>,

    /// The vhost to act in
    #[arg(short = 'p', long, global = true, default_value = "/")]
    pub vhost: String,

    /// Whether the vhost was named, rather than left at its default.
    #[arg(skip)]
    pub names_vhost: bool,

    /// Give up after this many seconds
    #[arg(short, long, global = true, value_name = "SECONDS", value_parser = timeout, allow_negative_numbers = true)]
    pub timeout: Option<Duration>,

    /// Print no banners or progress
    #[arg(short, long, global = true)]
    pub quiet: bool,

    /// Print no banners, progress or table headers
    #[arg(short, long, global = true)]
    pub silent: bool,

    /// Print no table headers
    #[arg(long, global = true)]
    pub no_table_headers: bool,

    /// How to print results
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table")]
    pub formatter: Formatter,

    /// Accepted from rabbitmqctl's scripts: --node takes long and short host names alike
    #[arg(short, long, global = true, hide = true)]
    pub longnames: bool,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Remote options")]
pub struct Remote {
    /// The administrator to log in as over TCP
    #[arg(long, global = true, value_name = "USER", env = "CTL_LOGIN", hide_env_values = true)]
    pub login: Option<String>,

    /// A file that holds the login's password; otherwise CTL_PASSWORD, or a prompt
    #[arg(long, global = true, value_name = "FILE", env = "CTL_PASSWORD_FILE", hide_env_values = true)]
    pub password_file: Option<PathBuf>,

    /// Use TLS on loopback too; any other host always gets it
    #[arg(long, global = true)]
    pub tls: bool,

    /// Trust this PEM certificate authority instead of the system's
    #[arg(long, global = true, value_name = "FILE", env = "CTL_TLS_CA", hide_env_values = true)]
    pub tls_ca: Option<PathBuf>,

    /// Present this PEM client certificate
    #[arg(long, global = true, value_name = "FILE", env = "CTL_TLS_CERT", hide_env_values = true)]
    pub tls_cert: Option<PathBuf>,

    /// The client certificate's PEM key, unless it is in the same file
    #[arg(long, global = true, value_name = "FILE", env = "CTL_TLS_KEY", hide_env_values = true)]
    pub tls_key: Option<PathBuf>,
}

// `table` is aligned on a terminal and tab-separated in a pipe; `pretty_table` is always aligned.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Formatter {
    Table,
    PrettyTable,
    Json,
    Csv,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    if matches!(text, "infinity" | "-1") {
        return Ok(Duration::MAX);
    }
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("expected a number of seconds, or 'infinity'")
}
