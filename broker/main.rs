//! The `broker` command: its flags, and the one place where a fatal error is printed.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::{self, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use leveret::config::values::address;
use leveret::config::{Config, Environment, Loaded};
use leveret::control::endpoint::Endpoint;
use leveret::logging;
use leveret::server::Server;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc's options. Its defaults keep megabytes in arenas and thread caches that an idle broker has no use for.
// SAFETY: jemalloc declares this symbol as a weak `const char *`, for programs to define, and the text ends in NUL.
#[expect(unsafe_code, reason = "these options can be set only before the first allocation")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 = &b"narenas_ratio:1,tcache_max:4096\0"[0];

/// Leveret, a message broker that RabbitMQ's clients and scripts use unchanged.
///
/// With no flags it listens on loopback, and `ctl` finds it from any folder. Flags beat the configuration file.
#[derive(Parser)]
#[command(name = "broker", version)]
struct Flags {
    /// A TOML file, a file in rabbitmq.conf syntax if its name ends in .conf, or a folder of such files.
    /// May be repeated, and a later setting wins
    #[arg(long, value_name = "PATH")]
    config: Vec<PathBuf>,

    /// Where messages and definitions are kept [default: ~/.local/share/leveret]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Where to listen for AMQP: HOST:PORT, or a port on loopback (in the container, on every interface)
    /// [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR", value_parser = Listen::parse)]
    amqp: Option<Listen>,

    /// Where to listen for HTTP [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR", value_parser = Listen::parse)]
    http: Option<Listen>,

    /// Where to listen for ctl; an address other than loopback needs a TLS certificate
    /// [default: ~/.local/state/leveret/control.sock]
    #[arg(long, value_name = "SOCKET_PATH|ADDR")]
    control: Option<Endpoint>,

    /// Check the configuration and the files that it names, then exit
    #[arg(long)]
    check_config: bool,

    /// Print the data folder that would be used, then exit
    #[arg(long)]
    print_data_dir: bool,

    /// Print the man page, then exit
    #[arg(long, hide = true)]
    man_page: bool,
}

#[derive(Clone, Copy)]
enum Listen {
    Port(u16),
    At(SocketAddr),
}

impl Listen {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Port).or_else(|_| address(text).map(Self::At))
    }

    fn address(self, default_ip: IpAddr) -> SocketAddr {
        match self {
            Self::Port(port) => (default_ip, port).into(),
            Self::At(address) => address,
        }
    }
}

impl Flags {
    fn override_in(&self, config: &mut Config) -> Result<(), Box<dyn Error>> {
        let listeners = &mut config.listeners;
        if let Some(amqp) = self.amqp {
            listeners.amqp = BTreeMap::from([("default".into(), amqp.address(listeners.default_ip))]);
        }
        listeners.http = self.http.map(|http| http.address(listeners.default_ip)).or(listeners.http);
        let in_file = listeners.control_socket.clone().map(Endpoint::Socket);
        match self.control.clone().or(in_file).map_or_else(Endpoint::user_default, Ok)? {
            Endpoint::Socket(path) => listeners.control_socket = Some(path),
            tcp @ Endpoint::Tcp { .. } => match address(&tcp.to_string())? {
                near if near.ip().is_loopback() => listeners.control_tcp = Some(near),
                far => listeners.control_tls = Some(far),
            },
        }
        config.data_dir = path::absolute(&config.data_dir)?;
        Ok(())
    }
}

fn run(flags: Flags) -> Result<(), Box<dyn Error>> {
    if flags.man_page {
        return Ok(clap_mangen::Man::new(Flags::command()).render(&mut std::io::stdout())?);
    }
    let Loaded { mut config, warnings, files } =
        Config::load(&flags.config, flags.data_dir.as_deref(), &Environment::of_process())?;
    flags.override_in(&mut config)?;
    if flags.print_data_dir {
        return Ok(writeln!(std::io::stdout(), "{}", config.data_dir.display())?);
    }
    let (level, format) = (config.log_level, config.log_format);
    let server = Server::prepare(config, files.first().map(path::absolute).transpose()?)?;
    if flags.check_config {
        warnings.iter().try_for_each(|warning| writeln!(std::io::stderr(), "warning: {warning}"))?;
        return Ok(writeln!(std::io::stdout(), "The configuration is good")?);
    }
    logging::init(level, format);
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(server.run()?)
}

fn main() -> ExitCode {
    let Err(error) = run(Flags::parse()) else { return ExitCode::SUCCESS };
    _ = writeln!(std::io::stderr(), "error: {}", logging::escaped(error));
    ExitCode::FAILURE
}
