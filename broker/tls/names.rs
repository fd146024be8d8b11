//! The user whom a client's certificate names, spelled as RabbitMQ spells it.

use std::net::IpAddr;

use tokio_rustls::rustls::pki_types::CertificateDer;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use super::certificate::Certificate;

const COMMON_NAME: &str = "2.5.4.3";
/// Any other attribute goes by its number.
const ATTRIBUTES: [(&str, &str); 16] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// The `ssl_cert_login_*` settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct CertificateName {
    pub from: NameSource,
    pub alternative_kind: AlternativeKind,
    /// Among the alternative names of that kind, from 0.
    pub alternative_index: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NameSource {
    #[default]
    DistinguishedName,
    CommonName,
    AlternativeName,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AlternativeKind {
    #[default]
    Dns,
    Ip,
    Email,
    Uri,
    Other,
}

impl CertificateName {
    /// `None` if the certificate has no such name.
    pub fn read(&self, der: &CertificateDer) -> Option<String> {
        let certificate = Certificate::parse(der.clone().into_owned()).ok()?;
        let subject = certificate.fields().subject();
        let name = match self.from {
            NameSource::DistinguishedName => distinguished_name(subject)?,
            NameSource::CommonName => {
                let common = subject.iter().filter(|attribute| attribute.oid.to_string() == COMMON_NAME);
                common.map(|attribute| text(&attribute.value)).collect::<Option<Vec<_>>>()?.join(",")
            }
            NameSource::AlternativeName => {
                let (_, SubjectAltName(names)) = certificate.fields().get_extension().ok()??;
                names.iter().filter_map(|name| self.alternative(name)).nth(self.alternative_index)??
            }
        };
        (!name.is_empty()).then_some(name)
    }

    /// `None` for a name of another kind, and `Some(None)` for one that cannot be read as text.
    fn alternative(&self, name: &GeneralName) -> Option<Option<String>> {
        match (self.alternative_kind, name) {
            (AlternativeKind::Dns, GeneralName::DnsName(name))
            | (AlternativeKind::Email, GeneralName::Rfc822Name(name))
            | (AlternativeKind::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(Some(name.to_string())),
            (AlternativeKind::Other, GeneralName::OtherName(other)) => Some(text(&other.value)),
            (AlternativeKind::Ip, GeneralName::IpAddress(octets)) => {
                let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                let ip = v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from));
                Some(ip.ok().map(|ip| ip.to_string()))
            }
            _ => None,
        }
    }
}

/// RFC 4514's form, in which the last part comes first.
pub(super) fn distinguished_name(subject: &Name) -> Option<String> {
    let mut parts = Vec::new();
    for part in subject.iter_rdn() {
        parts.insert(0, part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+"));
    }
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let (number, value) = (attribute.oid.to_string(), text(&attribute.value)?);
    let name = ATTRIBUTES.iter().find(|(known, _)| *known == number).map_or(&*number, |(_, name)| name);
    let mut written = format!("{name}=");
    for (at, letter) in value.char_indices() {
        let is_at_an_end = (at == 0 && matches!(letter, ' ' | '#')) || (at + 1 == value.len() && letter == ' ');
        match letter {
            _ if letter.is_ascii_control() => written += &format!("\\{:02X}", letter as u32),
            _ if is_at_an_end || r#""+,;<>\"#.contains(letter) => written.extend(['\\', letter]),
            _ => written.push(letter),
        }
    }
    Some(written)
}

fn text(value: &Any) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => String::from_utf8(value.value().into()).ok(),
        Tag::TeletexString => Some(value.value().iter().map(|&byte| char::from(byte)).collect()),
        Tag::BmpString => value.decode_as::<x509_cert::der::asn1::BmpString>().ok().map(|text| text.to_string()),
        _ => None,
    }
}
