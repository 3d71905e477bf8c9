use belay_tests::{Engine, TestNamespace, api};
use serde_json::json;

const TEMPLATE: &str = r#"
variable "values" {}
variable "place" {}
variable "memory" {}
variable "noted" {}
{{- range $name, $size := .Values.sizes }}
resource "local_file" {{ quote $name }} {
  filename = "/fake-cloud/{{ $name }}"
  content  = "{{ mul $size 2 }} in ${var.place} with ${var.memory}, ${var.noted}"
}
{{- end }}
output "password" { value = var.values.password }
"#;

#[tokio::test]
async fn values_a_template_and_the_pods_fields_make_a_module_that_is_destroyed_without_them() {
    const AWKWARD: &str = "a \"quote\", ${interpolation}, \\n\nand a second line";
    let ns = TestNamespace::new().await;
    let more = json!({
        "module": {"files": {"main.tf": null, "main.tf.tpl": TEMPLATE}},
        "readInputsFromSecrets": [{"name": "database", "as": "db"}],
        "values": {"password": "${{ .db.password }}", "sizes": {"${{ .db.name }}": "${{ index .db.sizes 1 }}"}},
        "vars": [
            {"name": "place", "value": "replaced"},
            {"name": "place", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            {"name": "memory", "valueFrom": {"resourceFieldRef": {"containerName": "tf-runner", "resource": "limits.memory", "divisor": "1Mi"}}},
            {"name": "noted", "valueFrom": {"fileKeyRef": {"volumeName": "temp", "path": "notes.env", "key": "NOTE"}}},
        ],
        "runnerPodTemplate": {"spec": {
            "resources": {"requests": {"memory": 0}, "limits": {"memory": "1Gi"}},
            "initContainers": [{"name": "first", "image": "belay.test/terraform:test", "command": ["sh", "-c", "echo NOTE=early > /tmp/notes.env"],
                                "volumeMounts": [{"name": "temp", "mountPath": "/tmp"}]}],
        }},
        "writeOutputsToSecret": {"name": "out"},
        "destroyResourcesOnDeletion": true,
        "retryInterval": "1h",
    });
    ns.create("app", Engine::Tofu, "", more).await;
    let message = ns.reason("app", "VarsGenerationFailed").await;
    assert!(message.contains("\"database\" of spec.readInputsFromSecrets does not exist"), "{message}");

    let data = json!({"password": AWKWARD, "name": "disk", "sizes": "[1, 21]", "sizes__type": r#"["list","number"]"#});
    ns.api.create(api::SECRET, "database", json!({ "stringData": data })).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.resources(), ["disk"]);
    assert_eq!(ns.fake_cloud.texts(), [format!("42 in {} with 1024, early", ns.name)]);
    assert_eq!(ns.api.secret_text("out", "password").await, AWKWARD);

    // The variables have no defaults, so the destroy needs the last applied inputs and the pod snapshot.
    ns.api.delete(api::SECRET, "database").await;
    ns.reason("app", "VarsGenerationFailed").await;
    ns.edit("app", json!({"vars": null})).await;
    ns.delete("app").await;
    assert_eq!(ns.fake_cloud.resources(), [""; 0]);
}
