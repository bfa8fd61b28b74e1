use std::collections::HashSet;

use ndkeel::{Op, Runtime};
use serde_json::json;

use super::*;

#[test]
fn ops_lists_the_catalogue() {
    let shell = Shell::new();
    let json = shell.json(&["ops", "--json"]);
    let ops = json.as_array().unwrap();
    let keys: HashSet<_> =
        ops.iter().filter_map(|op| Some((&op["family"], op.get("number")?))).collect();
    assert_eq!(keys.len(), Op::all().count());
    let exp = ops.iter().find(|op| op["name"] == "exp").unwrap();
    assert_eq!(exp["dtypes"], json!(["float16", "bfloat16", "float32", "float64"]));
    assert_eq!(shell.succeed(&["ops"]).stdout.lines().count(), ops.len());
}

#[test]
fn every_listed_device_can_be_asked_for() {
    let shell = Shell::new();
    let json = shell.json(&["devices", "--json"]);
    let devices = json.as_array().unwrap();
    assert_eq!(devices.len(), Runtime::devices().len());
    assert_eq!(shell.succeed(&["devices"]).stdout.lines().count(), devices.len());
    for (n, device) in devices.iter().enumerate() {
        assert_eq!(device["kind"], if n == 0 { "cpu" } else { "gpu" });
        let name = device["name"].as_str().unwrap();
        assert_eq!(shell.eval(&["full([1], 7, dtype='int32')", "--device", name]), "[7]");
    }
}

#[test]
fn bench_gives_each_kind_of_figure() {
    let report = Shell::new().json(&["bench", "--quick", "--json"]);
    assert_eq!((&report["device"], &report["software_adapter"]), (&json!("cpu"), &json!(false)));
    let results = report["results"].as_array().unwrap();
    assert!(results.iter().all(|figure| figure["value"].as_f64().unwrap() > 0.0));
    let units: HashSet<_> = results.iter().map(|figure| figure["unit"].as_str().unwrap()).collect();
    assert_eq!(units, HashSet::from(["GB/s", "GFLOP/s", "ns/op"]));
}

#[test]
fn bench_labels_a_software_adapter() {
    let Some(_) = ndkeel_testkit::present("gpu", Runtime::gpu(0)) else { return };
    let shell = Shell::new();
    let software = shell.json(&["devices", "--json"])[1]["type"] == "software";
    let table = shell.succeed(&["bench", "--quick", "--device", "gpu"]).stdout;
    assert_eq!(table.contains("software adapter"), software, "{table}");
}

#[test]
fn check_ends_with_its_count() {
    let report = Shell::new().succeed(&["check", "--ops", "exp,sum", "--dtypes", "float32"]).stdout;
    let passed = report.lines().last().and_then(|line| line.strip_suffix(" passed, 0 failed"));
    assert!(passed.is_some_and(|count| count.parse::<u32>().unwrap() > 0), "{report}");
}
