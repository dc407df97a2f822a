//! `tyto-fusion enroll`, `share`, `revoke` and `members`. A running server follows them by itself.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use axum::http::uri::Authority;
use tyto_common::program::create_private_folder;
use tyto_common::report::check_name;
use tyto_common::table::TableWriter;
use tyto_proto::{ENROLMENT_EXTENSION, Enrolment, Transport};

use super::authority::fingerprint;
use super::register::{Member, Port, Register, create_private};
use super::rights::Role;
use crate::config::ServerArgs;
use crate::live::CONSOLE_PORT;

/// With no pair that looks alike. Each of the 32 carries five bits.
const PASSWORD_LETTERS: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

struct Opened {
    register: Register,
    folder: PathBuf,
    /// Of gRPC, as configured.
    port: u16,
}

impl Opened {
    fn new(server: ServerArgs) -> anyhow::Result<Self> {
        let (folder, port) = server.resolve()?;
        let register = Register::open(Some(&folder))?;
        if register.address(Port::Grpc)?.is_none() {
            tracing::warn!("no server has used {} yet; if yours runs, give its --data or --config", folder.display());
        }
        Ok(Self { register, folder, port })
    }

    /// Where other machines are likely to find a port.
    fn address(&self, port: Port) -> anyhow::Result<SocketAddr> {
        let usual = (Ipv4Addr::UNSPECIFIED, if port == Port::Grpc { self.port } else { CONSOLE_PORT });
        let mut address = self.register.address(port)?.unwrap_or(usual.into());
        if address.ip().is_unspecified() {
            address.set_ip(own_address()?);
        }
        if address.ip().is_loopback() {
            tracing::warn!("{} is only on {address}, which other machines cannot reach", port.name());
        }
        Ok(address)
    }
}

/// The first IPv4 address that is on a network.
fn own_address() -> io::Result<IpAddr> {
    let interfaces = if_addrs::get_if_addrs()?.into_iter();
    let usable = interfaces.filter(|it| it.ip().is_ipv4() && !it.is_loopback() && !it.is_link_local());
    Ok(usable.min_by_key(|it| (!it.is_oper_up(), it.index)).map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip()))
}

#[derive(clap::Args)]
pub(crate) struct EnrollArgs {
    /// A node's name in the nodes file, or any name for a client
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// What it may do
    #[arg(long, default_value = "node")]
    role: Role,
    /// Where it finds the server [default: this machine's address]
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<Authority>,
    /// Connect over QUIC, which outlives a change of the node's address, and needs the port open for UDP
    #[arg(long)]
    quic: bool,
    /// Where NAME.tyto is written
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    #[command(flatten)]
    server: ServerArgs,
}

fn file_name(name: &str) -> String {
    let stem = name.replace(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter), "_");
    format!("{stem}.{ENROLMENT_EXTENSION}")
}

/// Enrols all or none.
pub(crate) fn enroll(args: EnrollArgs) -> anyhow::Result<()> {
    let EnrollArgs { names, role, address, quic, out, server } = args;
    names.iter().try_for_each(|name| check_name("member", name)).map_err(|cause| anyhow!(cause))?;
    let mut opened = Opened::new(server)?;
    let server = match address {
        Some(address) if address.port().is_some() => address.to_string(),
        Some(address) => {
            ensure!(address.host() == address.as_str(), "'{address}' is not HOST or HOST:PORT");
            format!("{address}:{}", opened.register.address(Port::Grpc)?.map_or(opened.port, |last| last.port()))
        }
        None => opened.address(Port::Grpc)?.to_string(),
    };
    let (authority, transport) = (opened.register.authority()?, if quic { Transport::Quic } else { Transport::Tcp });
    create_private_folder(&out).with_context(|| out.display().to_string())?;
    let mut written = Vec::new();
    let write = |name: &String| {
        let (identity, path) = (authority.issue(name)?, out.join(file_name(name)));
        let fingerprint = identity.fingerprint()?;
        let text = toml::to_string(&Enrolment {
            server: server.clone(),
            transport,
            node: (role == Role::Node).then(|| name.clone()),
            certificate: identity.certificate,
            authority: authority.root.certificate.clone(),
            key: identity.key,
        })?;
        let context = || format!("cannot write {}", path.display());
        let mut file = create_private(&out, &file_name(name)).with_context(context)?;
        written.push(path.clone());
        write!(file, "# A Tyto enrolment, for --server. Keep it secret.\n{text}").with_context(context)?;
        Ok(Member { fingerprint, name: name.clone(), role, port: Port::Grpc, is_revoked: false })
    };
    let members: anyhow::Result<Vec<_>> = names.iter().map(write).collect();
    if let Err(error) = members.and_then(|members| opened.register.add(&members)) {
        written.iter().for_each(|path| drop(std::fs::remove_file(path)));
        return Err(error);
    }
    written.iter().try_for_each(|path| writeln!(io::stdout(), "{}", path.display()))?;
    tracing::info!("move the file to the {role}, and give it as --server. It leads to {server} over {transport}");
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct ShareArgs {
    /// The login's name. One that exists gets a new password [default: the role]
    name: Option<String>,
    /// Let it change settings and acknowledge alerts, as well as look
    #[arg(long)]
    operator: bool,
    #[command(flatten)]
    server: ServerArgs,
}

/// 100 random bits, which no guessing finds, so a plain hash can keep them.
fn new_password() -> anyhow::Result<String> {
    let mut random = [[0; 5]; 4];
    aws_lc_rs::rand::fill(random.as_flattened_mut()).map_err(|_| anyhow!("the system gives no random numbers"))?;
    let letter = |byte: &u8| char::from(PASSWORD_LETTERS[usize::from(byte % 32)]);
    Ok(random.map(|group| group.iter().map(letter).collect::<String>()).join("-"))
}

pub(crate) fn share(ShareArgs { name, operator, server }: ShareArgs) -> anyhow::Result<()> {
    let role = if operator { Role::Operator } else { Role::Viewer };
    let name = name.unwrap_or(role.to_string());
    check_name("login", &name).map_err(|cause| anyhow!(cause))?;
    ensure!(!name.contains(':'), "a login's name cannot hold a colon");
    let (mut opened, password) = (Opened::new(server)?, new_password()?);
    let (address, authority) = (opened.address(Port::Console)?, opened.register.authority()?);
    let authority_file = opened.folder.join("authority.pem");
    std::fs::write(&authority_file, &authority.root.certificate)
        .with_context(|| authority_file.display().to_string())?;
    let fingerprint = fingerprint(format!("{name}:{password}").as_bytes());
    opened.register.add(&[Member { fingerprint, name: name.clone(), role, port: Port::Console, is_revoked: false }])?;
    let (certificate, authority_file) = (authority.server.fingerprint()?, authority_file.display());
    let mut output = io::stdout().lock();
    writeln!(output, "address:     https://{address}\nname:        {name}\npassword:    {password}")?;
    writeln!(output, "certificate: {certificate}\nauthority:   {authority_file}")?;
    tracing::info!("a browser will warn that it does not know the certificate; go on if its SHA-256 is the one above");
    if !operator {
        tracing::info!("this login can only look; --operator makes one that can change things");
    }
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct RevokeArgs {
    /// An enrolment's or a login's name
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    server: ServerArgs,
}

/// A wrong name does not spare the others.
pub(crate) fn revoke(RevokeArgs { names, server }: RevokeArgs) -> anyhow::Result<()> {
    let Opened { mut register, folder, .. } = Opened::new(server)?;
    let unknown = register.revoke(&names)?;
    names
        .iter()
        .filter(|name| !unknown.contains(&name.as_str()))
        .for_each(|name| tracing::info!("'{name}' is revoked"));
    ensure!(unknown.is_empty(), "the server in {} has no member '{}'", folder.display(), unknown.join("' or '"));
    Ok(())
}

pub(crate) fn members(server: ServerArgs) -> anyhow::Result<()> {
    let members = Opened::new(server)?.register.members()?;
    let mut table = TableWriter::new(io::stdout().lock(), &["name", "role", "holds", "revoked"])?;
    for Member { name, role, port, is_revoked, .. } in members {
        let holds = if port == Port::Grpc { "enrolment" } else { "login" };
        table.text(&*name).value(Some(role)).text(holds).value(Some(is_revoked)).end_row()?;
    }
    Ok(table.flush()?)
}
