use super::*;

fn read(flags: &str, variables: &[(&str, &str)]) -> Result<Options, String> {
    let line = format!("belay-controller --namespace=belay-system --runner-image=runner {flags}");
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    let given =
        Options::all_flags().try_get_matches_from(line.split_whitespace()).map_err(|it| it.to_string())?;
    Options::from_matches(&given, variable).map_err(|error| error.to_string())
}

#[test]
fn the_ca_validity_has_a_minimum_and_a_maximum() {
    assert_eq!(ca_validity("168h0m"), Ok(Duration::from_hours(168)));
    for text in ["1s", "2000000h"] {
        assert!(ca_validity(text).unwrap_err().contains("between 10s and 876000h"), "{text}");
    }
}

#[test]
fn tofu_controllers_usual_flags_are_accepted() {
    let working = "--watch-all-namespaces --runner-grpc-port=30000 --log-level=info --log-encoding=json --concurrent=4 \
                   --events-addr= --metrics-addr=0 --http-retry=9 --allow-break-the-glass=false --runner-creation-timeout=5m0s \
                   --leader-election-lease-duration=35s --leader-election-renew-deadline=30s \
                   --leader-election-retry-period=5s --leader-election-release-on-cancel=false";
    let options = read(working, &[]).unwrap();
    assert!(options.notices.is_empty());
    assert_eq!(options.events_addr, None);
    assert_eq!(options.election.lease.as_secs(), 35);
}

#[test]
fn each_ignored_flag_is_named_in_the_log_and_the_manual() {
    let ignored = "--cluster-domain=cluster.local --enable-leader-election --graceful-shutdown-timeout=240s \
                    --kube-api-burst=100 --kube-api-qps=50 --quota-retry-delay=5s --quota-retry-enabled=false \
                    --quota-retry-jitter-factor=0.4 --requeue-dependency=30s --runner-grpc-max-message-size=4 \
                    --runner-rpc-timeout=30m --use-pod-subdomain-resolution=true --use-priority-queue=true";

    let notices = read(ignored, &[]).unwrap().notices.join("\n");
    for flag in ignored.split_whitespace().filter_map(|flag| flag.split('=').next()) {
        assert!(notices.contains(&format!("{flag} has no effect")), "{flag}");
        assert!(include_str!("../../../docs/install.md").contains(&format!("`{flag}`")), "{flag}");
    }
}

#[test]
fn an_unsupported_setting_is_refused_with_a_fix() {
    for (flags, variables, words) in [
        ("--watch-all-namespaces=false", &[][..], "use RBAC"),
        ("--runner-grpc-port=30001", &[], "always listen on 30000"),
        ("--leader-election-renew-deadline=30s", &[], "shorter than"),
        ("--events-addr=notification-controller", &[], "http or https"),
        ("--egress-deny=https://a.example", &[], "no scheme"),
        ("", &[("DISABLE_TF_K8S_BACKEND", "1")], "spec.backendConfig"),
        ("", &[("INSECURE_LOCAL_RUNNER", "1")], "Unset it"),
    ] {
        let refusal = read(flags, variables).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn allow_cross_namespace_refs_takes_precedence_over_its_opposite() {
    for (flags, is_allowed) in [
        ("", false),
        ("--no-cross-namespace-refs", false),
        ("--no-cross-namespace-refs=false", true),
        ("--no-cross-namespace-refs --allow-cross-namespace-refs", true),
        ("--no-cross-namespace-refs=false --allow-cross-namespace-refs=false", false),
    ] {
        assert_eq!(
            read(flags, &[]).unwrap().check_reference("a", "b", "source").is_ok(),
            is_allowed,
            "{flags}"
        );
    }
}

#[test]
fn runners_get_the_proxy_variables_that_their_template_does_not_set() {
    let variables =
        [("HTTPS_PROXY", "http://me:hidden@proxy.example"), ("NO_PROXY", "ours"), ("HTTP_PROXY", "")];
    let names = |flags| {
        let options = read(flags, &variables).unwrap();
        assert!(!format!("{options:?}").contains("hidden"));
        let own = vec![EnvVar { name: "no_proxy".into(), ..EnvVar::default() }];
        options.runner_environment(own).into_iter().map(|it| it.name).collect::<Vec<_>>()
    };
    assert_eq!(names(""), ["HTTPS_PROXY", "no_proxy"]);
    assert_eq!(names("--runner-inherit-proxy=false"), ["no_proxy"]);
}
