//! Settings that people keep beside their credentials, and that are no secret.

const MAX_VALUE_BYTES: usize = 32;

/// Environment variables, backend settings, and fields of credential files.
const NAMES: &str = "\
    aws_default_output aws_default_region aws_ec2_metadata_disabled aws_max_attempts aws_profile aws_region \
    aws_retry_mode aws_sdk_load_config aws_sts_regional_endpoints aws_use_dualstack_endpoint aws_use_fips_endpoint \
    arm_environment arm_resource_provider_registrations arm_skip_provider_registration arm_storage_use_azuread \
    arm_use_aks_workload_identity arm_use_azuread arm_use_cli arm_use_msi arm_use_oidc \
    cloudsdk_compute_region cloudsdk_compute_zone cloudsdk_core_project gcloud_project gcloud_region gcloud_zone \
    google_cloud_project google_project google_region google_zone project_id universe_domain \
    alicloud_region os_identity_api_version os_interface os_region_name scw_default_region scw_default_zone \
    tf_in_automation tf_log tf_log_core tf_log_provider \
    region encrypt force_path_style skip_credentials_validation skip_metadata_api_check skip_region_validation \
    skip_requesting_account_id skip_s3_checksum use_azuread_auth use_lockfile use_msi use_oidc use_path_style";

/// The values of `type` in Google's credential files.
const CREDENTIAL_TYPES: [&str; 4] =
    ["authorized_user", "external_account", "impersonated_service_account", "service_account"];

/// The value must be one short word, so that a credential under the wrong name stays hidden.
pub fn is_known_setting(name: &str, value: &str) -> bool {
    let value = value.trim_start_matches('\u{feff}').trim();
    if name == "type" {
        return CREDENTIAL_TYPES.contains(&value);
    }
    let is_word = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_word
        && value.len() <= MAX_VALUE_BYTES
        && NAMES.split(' ').any(|known| known.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_has_a_known_name_and_one_short_word() {
        assert!(is_known_setting("AWS_REGION", "eu-west-1\r\n") && is_known_setting("encrypt", "true"));
        assert!(!is_known_setting("AWS_SECRET_ACCESS_KEY", "eu-west-1"));
        assert!(!is_known_setting("AWS_REGION", &"x".repeat(40)) && !is_known_setting("region", "a/b+c"));
        assert!(!is_known_setting("", "word") && !is_known_setting("type", "word"));
    }
}
