//! An HTTP client with the system's certificates, and proxies as curl reads them.

use std::env;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use ureq::config::ConfigBuilder;
use ureq::tls::{ClientCert, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy};

#[allow(
    deprecated,
    reason = "the other provider is a large C library, for ciphers that no server demands"
)]
pub fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The usual settings, but with these `authorities` and this certificate of the client.
pub fn tls(authorities: RootCerts, client: Option<ClientCert>) -> TlsConfig {
    TlsConfig::builder()
        .root_certs(authorities)
        .client_cert(client)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography()))
        .build()
}

/// For requests to `url`. Their statuses are left to the caller.
pub fn configuration(url: &str) -> Result<ConfigBuilder<AgentScope>, ureq::Error> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let proxy = proxy_for(url, variable).map(|address| Proxy::new(&address)).transpose()?;
    Ok(Agent::config_builder()
        .user_agent(concat!("arcprof/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .tls_config(tls(RootCerts::PlatformVerifier, None))
        .proxy(proxy))
}

/// `url` as it may be shown: without a user's name and password.
pub fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

/// ureq by itself would take any scheme's proxy for every scheme.
fn proxy_for(url: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let uri: ureq::http::Uri = url.parse().ok()?;
    let host = uri.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
    let exceptions = variable("no_proxy").or_else(|| variable("NO_PROXY")).unwrap_or_default();
    let is_excepted = |domain: &str| {
        let subdomain = host.strip_suffix(domain.trim_start_matches('.'));
        domain == "*" || subdomain.is_some_and(|it| it.is_empty() || it.ends_with('.'))
    };
    let exceptions = exceptions.to_ascii_lowercase();
    if exceptions.split([',', ' ']).filter(|it| !it.is_empty()).any(is_excepted) {
        return None;
    }
    // `HTTP_PROXY` is not read, since a web server sets it from a request's header.
    let own: &[&str] = match uri.scheme_str() {
        Some("https") => &["https_proxy", "HTTPS_PROXY"],
        _ => &["http_proxy"],
    };
    own.iter().chain(&["all_proxy", "ALL_PROXY"]).find_map(|name| variable(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_own_proxy() {
        let set = [("HTTPS_PROXY", "secure"), ("no_proxy", "inner.test, .lab.test,::1")];
        let variable = |name: &str| Some(set.iter().find(|it| it.0 == name)?.1.to_owned());
        for (url, proxy) in [
            ("https://outer.test/a", Some("secure")),
            ("https://winner.test", Some("secure")),
            ("http://outer.test", None),
            ("https://a.Inner.test:8002", None),
            ("https://lab.test", None),
            ("https://[::1]:8002", None),
        ] {
            assert_eq!(proxy_for(url, variable).as_deref(), proxy, "{url}");
        }
    }

    #[test]
    fn passwords_are_not_shown() {
        assert_eq!(without_credentials("https://me:p@ss@host/a@b"), "https://host/a@b");
    }
}
