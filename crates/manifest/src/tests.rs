use nodekeep_fleet::{Pod, ResourceName};
use serde_json::json;

use super::*;

const DEPLOYMENT: &str = "apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  template:
    spec:
      tolerations:
      containers:
        - name: main
          resources:
            requests:
              cpu: 0.5
";

fn json_deployment() -> serde_json::Value {
    let spec = json!({"containers": [{"resources": {"requests": {"cpu": "500m"}}}]});
    json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 3, "template": {"spec": spec}}})
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let describe = |manifest: nodekeep_policy::fit::Manifest| {
        let pod = Pod::try_from(manifest.pod).unwrap();
        format!(
            "{} {} {:?} {}m",
            manifest.kind,
            pod.key(),
            manifest.replicas,
            pod.demand.requests.get(&ResourceName::Cpu)
        )
    };
    Ok(Workloads::new("ns")
        .read(text.as_ref())
        .and_then(Workloads::finish)
        .map_err(|error| error.to_string())?
        .into_iter()
        .map(describe)
        .collect())
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let json = json_deployment();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let merged = "x: &half {cpu: 500m}\ny: &c {resources: {requests: {<<: *half}}}\n\
                  kind: Deployment\nmetadata: {name: web}\n\
                  spec: {replicas: 1, replicas: 3, template: {spec: {containers: [*c]}}}";
    let others = "kind: ConfigMap\ndata: {80: x, a: \"--- b\"}\n";
    for text in [
        DEPLOYMENT.into(),
        format!("\u{feff}{}", DEPLOYMENT.replace('\n', "\r\n")).into(),
        utf16(&DEPLOYMENT.replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(&format!("{json:#}"), u16::to_be_bytes),
        format!("%YAML 1.1\n---\n# Source: a\n---\n{others}--- # b\n\u{feff}{DEPLOYMENT}...\n---\n{{}}\n---").into(),
        merged.into(),
        DEPLOYMENT.replace("containers:\n", &format!("containers:\n{}", "      # A comment\n".repeat(100))).into(),
        "---\n{\n  kind: \"Deployment\", metadata: {name: web,},\n  \
         spec: {replicas: 3, template: {spec: {containers: [{resources: {requests: {cpu: 5e-1}}}]}}},\n}\n"
            .into(),
        format!("# A comment\n{}", format!("{json:#}").replace("  ", "\t")).into(),
        format!("{}\n{json}", json!({"kind": "Service"})).into(),
        json!([json]).to_string().into(),
        json!({"items": [{"kind": "List", "items": [json]}], "kind": "List"}).to_string().into_bytes(),
    ] {
        assert_eq!(
            read(&text),
            Ok(vec!["Deployment ns/web Count(3) 500m".into()]),
            "{}",
            String::from_utf8_lossy(&text)
        );
    }
}

#[test]
fn any_kind_with_a_pod_template_is_a_workload() {
    let pod = "spec: {containers: [{}]}";
    let text = format!(
        "kind: Pod\nmetadata: {{generateName: a-, namespace: b}}\n{pod}\n---\n\
         kind: DaemonSet\nspec: {{template: {{{pod}}}}}\n---\n\
         kind: CronJob\nspec: {{jobTemplate: {{spec: {{parallelism: 5, completions: 2, template: {{{pod}}}}}}}}}\n---\n\
         kind: Rollout\nspec: {{replicas: 0, template: {{{pod}}}}}\n---\n\
         kind: PodList\nitems: [{{{pod}}}]\n---\n\
         apiVersion: batch.example.com/v1\nkind: Job\nspec: {{template: {{spec: {{}}}}}}"
    );
    let expected = [
        "Pod b/a- Count(1) 0m",
        "DaemonSet ns/ PerNode 0m",
        "CronJob ns/ Count(2) 0m",
        "Rollout ns/ Count(0) 0m",
        "Pod ns/ Count(1) 0m",
    ];
    assert_eq!(read(text).unwrap(), expected);
}

#[test]
fn a_fault_is_given_with_its_line_and_field() {
    let container = "spec.template.spec.containers[0]";
    let after_another = |text: String| format!("kind: Service\n---\n{text}");
    let pretty = format!("{:#}", json!({"items": [json_deployment()]}));
    for (text, expected) in [
        (
            after_another(DEPLOYMENT.replace("0.5", "1 core")),
            format!("line 16: {container}.resources.requests.cpu: \"1 core\" is not a quantity"),
        ),
        (DEPLOYMENT.replace("0.5", "-1"), format!("line 14: {container}.resources.requests.cpu: ")),
        (
            DEPLOYMENT.replace("resources", "resouces"),
            format!("line 12: {container}.resouces: unknown field: did you mean resources?"),
        ),
        (DEPLOYMENT.replace("replicas: 3", "replicas: three"), "line 6: spec.replicas: invalid type".into()),
        (
            DEPLOYMENT.replace("tolerations:", "tolerations: [{operator: exists}]"),
            "line 9: spec.template.spec.tolerations[0].operator: write one of".into(),
        ),
        (after_another("kind: Pod\nspec: [\n  a: b: c".into()), "line 5: ".into()),
        (pretty.replace("500m", "lots"), format!("line 16: items[0].{container}.resources.requests.cpu: ")),
        (pretty.replace("3,", "3"), "line 10: expected `,`".into()),
        ("kind: Pod".into(), "line 1: spec.containers: a pod needs".into()),
        ("name: values".into(), "line 1: this is not a Kubernetes object".into()),
        ("kind: Service".into(), "the input has no Pod".into()),
        (String::new(), "the input has no Pod".into()),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.starts_with(&expected), "{error}\nexpected {expected}");
    }
}

#[test]
fn a_huge_file_or_an_alias_bomb_is_refused() {
    let error = Workloads::new("ns").read(std::io::repeat(b'#')).err().unwrap();
    assert_eq!(error.to_string(), "the manifest is larger than 10 MiB");
    let levels =
        (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(",")));
    let deep = format!("a0: &a0 x\n{}{DEPLOYMENT}", levels.collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]\n{DEPLOYMENT}", "x".repeat(1 << 20), vec!["*a"; 40_000].join(","));
    for bomb in [deep, wide, "[".repeat(100_000), "{\"a\":".repeat(100_000)] {
        let error = read(&bomb).unwrap_err();
        assert!(error.starts_with("line "), "{error}");
    }
}

#[test]
fn claims_and_runtime_classes_in_any_file_count() {
    let pod =
        "kind: Pod\nspec: {runtimeClassName: r, containers: [{}], volumes: [{persistentVolumeClaim: {claimName: c}}]}";
    let others = "kind: PersistentVolumeClaim\nmetadata: {name: c}\n---\n\
                  kind: RuntimeClass\nmetadata: {name: r}\noverhead: {podFixed: {cpu: 1}}";
    let found = [others, pod].into_iter().try_fold(Workloads::new("ns"), |found, text| found.read(text.as_bytes()));
    let manifest = found.unwrap().finish().unwrap().remove(0);
    assert_eq!(manifest.new_claims, ["c"]);
    assert_eq!(Pod::try_from(manifest.pod).unwrap().demand.requests.get(&ResourceName::Cpu), 1000);
}

#[test]
fn a_custom_resource_that_may_run_pods_is_listed_as_not_counted() {
    let text = "apiVersion: monitoring.coreos.com/v1\nkind: Prometheus\nmetadata: {name: main}\n---\n\
                apiVersion: monitoring.coreos.com/v1\nkind: ServiceMonitor\n---\n\
                apiVersion: networking.k8s.io/v1\nkind: Ingress";
    let (manifests, companions) = Workloads::new("ns").read(text.as_bytes()).unwrap().finish_with_companions().unwrap();
    let subjects: Vec<_> = companions.not_counted.iter().map(|entry| entry.subject()).collect();
    assert_eq!((manifests.len(), subjects), (0, vec!["Prometheus ns/main".to_owned()]));
}
