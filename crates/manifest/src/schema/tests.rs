use crate::Workloads;

const DEPLOYMENT: &str = "apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  template:
    spec:
      containers:
        - name: main
          resources:
            requests: {cpu: 1}
";
const CONTAINER: &str = "spec.template.spec.containers[0]";

/// Returns the warnings about `text`, or its error.
fn check(text: &str) -> Result<Vec<String>, String> {
    let mut found = Workloads::new("ns").read(text.as_bytes()).map_err(|error| error.to_string())?;
    Ok(found.take_warnings().iter().map(|warning| format!("{}: {}", warning.subject(), warning.message)).collect())
}

fn edited(from: &str, to: &str) -> String {
    assert!(DEPLOYMENT.contains(from), "{from}");
    DEPLOYMENT.replace(from, to)
}

#[test]
fn a_known_field_at_the_wrong_level_is_an_error() {
    for (text, expected) in [
        (
            edited("  requests", "requests"),
            format!("line 12: {CONTAINER}.requests: unknown field: it belongs under {CONTAINER}.resources"),
        ),
        (
            format!("{DEPLOYMENT}          nodeSelector: {{a: b}}"),
            format!("line 13: {CONTAINER}.nodeSelector: unknown field: it belongs under spec.template.spec"),
        ),
        (
            format!("{DEPLOYMENT}  tolerations: []"),
            "line 13: spec.tolerations: unknown field: it belongs under spec.template.spec".into(),
        ),
        (format!("{DEPLOYMENT}replicas: 9"), "line 13: replicas: unknown field: it belongs under spec".into()),
        (
            format!("{DEPLOYMENT}      image: a"),
            "line 13: spec.template.spec.image: unknown field: it belongs under spec.template.spec.containers[]".into(),
        ),
        (
            edited("requests: {cpu: 1}", "cpu: 1"),
            format!("line 12: {CONTAINER}.resources.cpu: unknown field: write it under requests or limits"),
        ),
        (
            edited("  requests", "request"),
            format!(
                "line 12: {CONTAINER}.request: unknown field: did you mean requests, which belongs under {CONTAINER}.resources?"
            ),
        ),
    ] {
        assert_eq!(check(&text), Err(expected));
    }
}

#[test]
fn a_near_miss_is_an_error_in_any_built_in_kind() {
    let autoscaler = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nspec:\n  minreplicas: 5";
    for (text, expected) in [
        (edited("replicas", "replica"), "line 6: spec.replica: unknown field: did you mean replicas?"),
        (autoscaler.into(), "line 4: spec.minreplicas: unknown field: did you mean minReplicas?"),
        (edited("Deployment", "Deploymnet"), "line 2: kind: unknown kind Deploymnet: did you mean Deployment?"),
        (edited("Deployment", "deployment"), "line 2: kind: unknown kind deployment: did you mean Deployment?"),
        (
            "apiVersion: scheduling.k8s.io/v1\nkind: PriorityClas".into(),
            "line 2: kind: unknown kind PriorityClas: did you mean PriorityClass?",
        ),
    ] {
        assert_eq!(check(&text), Err(expected.into()));
    }
}

#[test]
fn a_value_of_the_wrong_type_is_an_error() {
    for (field, expected) in [
        ("env: [{name: A, value: 1}]", "env[0].value: invalid type: the value is a number; write a string, in quotes"),
        ("env: {name: A}", "env: invalid type: the value is a map; write a list"),
        ("tty: 'true'", "tty: invalid type: the value is a string; write true or false, without quotes"),
    ] {
        assert_eq!(check(&format!("{DEPLOYMENT}          {field}")), Err(format!("line 13: {CONTAINER}.{expected}")));
    }
}

#[test]
fn what_may_be_newer_is_a_warning_and_is_given_once() {
    for (text, expected) in [
        (
            format!("{DEPLOYMENT}      warmPool: {{size: 2}}\n"),
            "Deployment web: the unknown field spec.template.spec.warmPool is ignored: check that your cluster has it",
        ),
        (
            edited("Deployment", "Fleet"),
            "Fleet web: this kind is not known in apps/v1: check that your cluster serves it",
        ),
        (
            edited("apps/v1", "extensions/v1beta1"),
            "Deployment web: this kind is not known in extensions/v1beta1: check whether it should be apps/v1",
        ),
    ] {
        assert_eq!(check(&format!("{text}---\n{text}")), Ok(vec![expected.into()]));
    }
}

#[test]
fn valid_objects_and_custom_resources_pass_without_a_warning() {
    let term = "preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}]";
    let affinity =
        format!("affinity: {{nodeAffinity: {{{term}}}, podAffinity: {{{term}}}, podAntiAffinity: {{{term}}}}}");
    let preferring = format!("{DEPLOYMENT}      {affinity}");
    for text in [
        preferring.replace("apps/v1\nkind: Deployment", "argoproj.io/v1alpha1\nkind: Rollout"),
        preferring,
        format!("{DEPLOYMENT}status: {{replica: 1}}"),
        "apiVersion: gateway.networking.k8s.io/v1\nkind: Services\nspec: {port: 1}".into(),
        "apiVersion: v1\nkind: Service\nspec: {ports: [{targetPort: http}, {targetPort: 80}]}".into(),
        "apiVersion: v1\nkind: PodList".into(),
    ] {
        assert_eq!(check(&text), Ok(Vec::new()), "{text}");
    }
}

#[test]
fn a_pod_template_in_a_custom_resource_is_checked_for_what_fit_reads() {
    let rollout = edited("apps/v1\nkind: Deployment", "argoproj.io/v1alpha1\nkind: Rollout");
    let error = check(&rollout.replace("  requests", "requests")).unwrap_err();
    assert_eq!(error, format!("line 12: {CONTAINER}.requests: unknown field: it belongs under resources"));
    let error = check(&format!("{rollout}          nodeSelector: {{a: b}}")).unwrap_err();
    assert_eq!(error, format!("line 13: {CONTAINER}.nodeSelector: unknown field: it belongs in the pod's spec"));
    assert_eq!(check(&format!("{rollout}      timeoutSeconds: 5")), Ok(Vec::new()));
}

#[test]
fn too_many_unknown_fields_are_refused() {
    let fields: Vec<_> = (0..=super::MAX_UNKNOWN).map(|number| format!("extra{number}: 1\n")).collect();
    let error = check(&format!("{DEPLOYMENT}{}", fields.concat())).unwrap_err();
    assert!(error.contains("more than 200 different unknown kinds and fields"), "{error}");
}

#[test]
fn two_manifests_without_a_separator_are_an_error() {
    let advice = "this is the document's second `kind`: put a line of --- between the two manifests";
    assert_eq!(check(&DEPLOYMENT.repeat(2)), Err(format!("line 14: {advice}")));
    let list = "items: []\nkind: List\n";
    assert_eq!(check(&format!("{DEPLOYMENT}{list}")), Err(format!("line 14: {advice}")));
    assert_eq!(check(&list.repeat(2)), Ok(Vec::new()));
}
