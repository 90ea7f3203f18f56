//! The certificates that the exporter's variables name.

use anyhow::{Context, Result, bail, ensure};
use arcprof_symbols::http;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use crate::endpoint::Endpoint;
use crate::variables::Variable;

pub fn configuration(endpoint: &Endpoint) -> Result<TlsConfig> {
    let authorities = match endpoint.setting("CERTIFICATE")? {
        Some(path) => read(&path, certificates)?.into(),
        None => RootCerts::PlatformVerifier,
    };
    let client = match (endpoint.setting("CLIENT_CERTIFICATE")?, endpoint.setting("CLIENT_KEY")?) {
        (Some(chain), Some(key)) => {
            let chain = read(&chain, certificates)?;
            Some(read(&key, |pem| client(&chain, pem))?)
        }
        (None, None) => None,
        _ => bail!(
            "set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"
        ),
    };
    Ok(http::tls(authorities, client))
}

/// The message leaves the value out, which may be a key in place of its path.
fn read<T>(path: &Variable, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let pem = std::fs::read(&path.value).map_err(Into::into);
    pem.and_then(|pem| parse(&pem)).with_context(|| format!("cannot use the file in {}", path.name))
}

fn certificates(pem: &[u8]) -> Result<Vec<Certificate<'static>>> {
    let all = Vec::from_iter(parse_pem(pem).map_while(Result::ok).filter_map(|item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    }));
    ensure!(!all.is_empty(), "it holds no certificate; name a PEM file");
    Ok(all)
}

fn client(chain: &[Certificate<'static>], pem: &[u8]) -> Result<ClientCert> {
    let key =
        PrivateKey::from_pem(pem).ok().context("it holds no key; name an unencrypted PEM file")?;
    // ureq would panic at the first connection.
    let fits = PrivateKeyDer::try_from(key.der().to_vec()).is_ok_and(|key| {
        let chain = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
        CertifiedKey::from_der(chain, key, &http::cryptography()).is_ok()
    });
    ensure!(fits, "it is not the key of the client's certificate; name the pair");
    Ok(ClientCert::new_with_certs(chain, key))
}
