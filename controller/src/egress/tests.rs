//! Refusals are tested on the policy alone. These tests resolve and dial only their own servers on loopback.

use axum::Router;
use axum::http::Uri;
use axum::response::Redirect;
use axum::routing::get;
use tokio::net::TcpListener;

use super::rule::{Rule, network};
use super::*;

fn policy(allow: &[&str], deny: &[&str], allow_reserved: &[&str]) -> Policy {
    let rules = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    let allow_reserved = allow_reserved.iter().map(|text| network(text).unwrap()).collect();
    Policy { allow: rules(allow), deny: rules(deny), allow_reserved }
}

fn egress_with(policy: Policy, variables: &[(&str, &str)]) -> Egress {
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Egress::new(policy, Proxies::new(variable).unwrap())
}

/// With no list and no proxy.
pub fn allowing(reserved: &[&str]) -> Egress {
    egress_with(policy(&[], &[], reserved), &[])
}

/// Serves until the test ends.
pub async fn serve(router: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn check_result(egress: &Egress, url: &str) -> String {
    egress.check_url(&url.parse().unwrap()).map_or_else(|error| error.to_string(), |()| "passes".to_owned())
}

async fn fetch(egress: &Egress, url: &str) -> Result<String> {
    Ok(egress.client().tls_certs_only([]).build()?.get(url).send().await?.text().await?)
}

#[test]
fn reserved_addresses_are_refused_in_every_form_even_by_the_widest_list() {
    let link_local = "169.254.169.254 169.254.0.0 fe80::1 febf::1 ::ffff:169.254.169.254 ::169.254.1.1 \
                      ::ffff:0:169.254.1.1 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 64:ff9b:1:0:a9:fea9:fe00:0 \
                      2002:a9fe:a9fe::1";
    let metadata = "100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 \
                    64:ff9b::100.100.100.200";
    for policy in [Policy::default(), policy(&["0.0.0.0/0", "::/0", "a.example"], &[], &[])] {
        for (kind, addresses) in [
            ("link-local", link_local),
            ("metadata", metadata),
            ("loopback", "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"),
            ("unspecified", "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0"),
        ] {
            for address in addresses.split_whitespace().map(ip) {
                let refusal = policy.check_address(Some("a.example"), address).unwrap_err().to_string();
                for words in [kind, &address.to_string(), "a.example", "egress.allowReserved"] {
                    assert!(refusal.contains(words), "{refusal}");
                }
            }
        }
        for address in "10.0.0.1 169.253.255.255 169.255.0.0 fd00:210::1 64:ff9b::192.0.2.1".split(' ') {
            assert_eq!(policy.check_address(None, ip(address)), Ok(()));
        }
    }
}

#[test]
fn allow_reserved_covers_only_its_own_addresses_and_deny_takes_precedence() {
    let policy = policy(
        &["10.0.0.0/8", "*.example"],
        &["10.1.0.0/16", "169.254.1.2", "b.example"],
        &["169.254.1.0/24"],
    );
    let check = |name, address| policy.check_address(name, ip(address));
    for (name, address) in
        [(None, "169.254.1.1"), (Some("other"), "10.2.0.1"), (Some("a.example"), "192.0.2.1")]
    {
        assert_eq!(check(name, address), Ok(()));
    }
    assert!(matches!(check(None, "169.254.2.1"), Err(Refusal::Reserved(..))));
    assert!(matches!(check(Some("other"), "192.0.2.1"), Err(Refusal::Unlisted(_))));
    for (name, address) in [
        (None, "169.254.1.2"),
        (None, "::ffff:10.1.0.1"),
        (Some("a.example"), "10.1.0.1"),
        (Some("B.Example."), "10.2.0.1"),
    ] {
        assert!(matches!(check(name, address), Err(Refusal::Denied(..))), "{address}");
    }
}

#[test]
fn a_wildcard_covers_whole_labels_below_its_domain() {
    let policy = policy(&["*.Corp.example"], &[], &[]);
    for name in ["a.corp.example", "a.b.CORP.example."] {
        assert_eq!(policy.check_name(name), Ok(()));
    }
    for name in ["corp.example", "notcorp.example", "a.corp.example.org"] {
        assert!(policy.check_name(name).unwrap_err().to_string().contains("egress.allow "), "{name}");
    }
}

#[test]
fn a_rule_that_could_match_nothing_is_refused() {
    for text in
        ["", "*", "a.*.example", "https://a.example", "a.example:443", "10.0.0.0/33", "10.0.0", "10.*"]
    {
        assert!(text.parse::<Rule>().is_err(), "{text}");
    }
}

#[test]
fn only_the_allowed_addresses_of_a_dns_answer_are_kept() {
    let allowed = |addresses: &[&str]| {
        Policy::default().allowed_addresses("a.example", addresses.iter().copied().map(ip).collect())
    };
    assert_eq!(allowed(&["169.254.169.254", "192.0.2.1"]), Ok(vec![ip("192.0.2.1")]));
    assert_eq!(allowed(&["169.254.0.2", "169.254.0.1"]).unwrap_err(), allowed(&["169.254.0.1"]).unwrap_err());
}

#[test]
fn a_url_is_checked_however_it_spells_an_address() {
    let egress = allowing(&[]);
    for host in [
        "169.254.169.254",
        "2852039166",
        "0xa9.0xfe.1.1",
        "[::ffff:a9fe:a9fe]",
        "a.example:hidden@169.254.1.1",
    ] {
        let refusal = check_result(&egress, &format!("http://{host}/?token=hidden"));
        assert!(refusal.contains("link-local") && !refusal.contains("hidden"), "{refusal}");
    }
    assert!(check_result(&egress, "file:///etc/hosts").contains("http:// or https://"));
    assert_eq!(check_result(&egress, "https://a.example/"), "passes");
}

#[test]
fn a_network_rule_does_not_allow_a_proxied_name() {
    let variables = [("https_proxy", "proxy.example:3128"), ("NO_PROXY", ".internal.example")];
    let egress = egress_with(policy(&["10.0.0.0/8", "a.example"], &[], &[]), &variables);
    for url in ["https://a.example", "https://b.internal.example", "http://b.example", "https://10.0.0.1"] {
        assert_eq!(check_result(&egress, url), "passes", "{url}");
    }
    for url in ["https://b.example", "http://proxy.example:22"] {
        assert!(check_result(&egress, url).contains("by name"), "{url}");
    }
    assert!(
        check_result(&egress.without_lists(), "https://metadata.google.internal.").contains("link-local")
    );
    assert_eq!(check_result(&egress.without_lists(), "https://b.example"), "passes");
}

#[tokio::test]
async fn a_name_is_dialled_only_at_addresses_that_pass() {
    let port = serve(Router::new().fallback(async || "hello")).await.port();
    let address = format!("localhost:{port}");
    let url = format!("http://localhost:{port}");
    let closed = allowing(&[]);
    let open = allowing(&["127.0.0.1"]);
    for refusal in [
        closed.connect(&address, CONNECT_TIMEOUT).await.unwrap_err(),
        fetch(&closed, &url).await.unwrap_err(),
    ] {
        assert!(
            format!("{refusal:#}").contains("127.0.0.1 (localhost) is a loopback address"),
            "{refusal:#}"
        );
    }
    assert_eq!(open.connect(&address, CONNECT_TIMEOUT).await.unwrap().peer_addr().unwrap().port(), port);
    assert_eq!(fetch(&open, &url).await.unwrap(), "hello");
}

#[tokio::test]
async fn a_tcp_address_needs_a_host_and_a_port() {
    for address in ["localhost", ":80", "localhost:0", "http://localhost:80"] {
        assert!(
            allowing(&[])
                .connect(address, CONNECT_TIMEOUT)
                .await
                .unwrap_err()
                .to_string()
                .contains("HOST:PORT"),
            "{address}"
        );
    }
}

#[tokio::test]
async fn each_redirect_is_checked() {
    let other = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let away = format!("http://{}/", other.local_addr().unwrap());
    let router = Router::new()
        .route("/away", get(async move || Redirect::temporary(&away)))
        .route("/near", get(async || Redirect::temporary("/")))
        .route("/loop", get(async || Redirect::temporary("/loop")))
        .fallback(async || "hello");
    let server = serve(router).await;
    let egress = allowing(&["127.0.0.1"]);
    assert_eq!(fetch(&egress, &format!("http://{server}/near")).await.unwrap(), "hello");
    for (path, words) in [("away", "127.0.0.2 is a loopback address"), ("loop", "more than 10 redirects")] {
        let error = fetch(&egress, &format!("http://{server}/{path}")).await.unwrap_err();
        assert!(format!("{error:#}").contains(words), "{error:#}");
    }
}

#[tokio::test]
async fn the_operators_proxy_is_reached_wherever_it_is() {
    let port = serve(Router::new().fallback(async |uri: Uri| uri.to_string())).await.port();
    let egress = egress_with(Policy::default(), &[("HTTP_PROXY", &format!("http://localhost:{port}"))]);
    // Only a proxy is sent the whole URL.
    let url = format!("http://127.0.0.1:{port}/path");
    assert_eq!(fetch(&egress, &url).await.unwrap(), url);
}
