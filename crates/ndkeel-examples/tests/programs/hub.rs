//! Downloads, from a stand-in for the Hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::*;

const PAGE: &[u8] = b"<html>Please sign in to the proxy</html>";

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    /// The next request fails.
    Busy,
    /// A proxy answers every request.
    Portal,
    /// A proxy answers every GET.
    Filter,
}

#[derive(Default)]
struct State {
    fault: Fault,
    requests: Vec<String>,
}

/// Serves a model's folder as every repository, and gives its address.
fn serve(folder: PathBuf, state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request = lines.take_while(|it| !it.is_empty()).collect::<Vec<_>>().join(" ");
            let file = request.split_once("/resolve/main/").unwrap().1.split(' ').next().unwrap();
            let (get, mut state) = (request.starts_with("GET"), state.lock().unwrap());
            let known = format!("200 OK\r\netag: \"{file}\"\r\nx-repo-commit: {}", "a".repeat(40));
            let (status, body) = match state.fault {
                Fault::Busy => {
                    state.fault = Fault::None;
                    ("503 Busy", Vec::new())
                }
                Fault::Portal => ("200 OK", PAGE.to_vec()),
                Fault::Filter if get => ("403 Forbidden", PAGE.to_vec()),
                _ => match std::fs::read(folder.join(file)) {
                    Ok(bytes) => (&*known, bytes),
                    Err(_) => ("404 Not Found", Vec::new()),
                },
            };
            let len = body.len();
            let head =
                format!("HTTP/1.1 {status}\r\ncontent-length: {len}\r\nconnection: close\r\n\r\n");
            state.requests.push(request);
            stream.write_all(&[head.as_bytes(), if get { &body } else { &[] }].concat()).unwrap();
        }
    });
    address
}

#[test]
fn a_download_survives_a_bad_network_and_is_then_cached() {
    let (model, state) = (classify::resnet(), Arc::<Mutex<State>>::default());
    image::RgbImage::new(8, 8).save(model.path("in.png")).unwrap();
    let address = serve(model.path("."), state.clone());
    let run = |fault, offline| {
        *state.lock().unwrap() = State { fault, requests: Vec::new() };
        let mut command = Command::new(classify::CLASSIFY);
        command.env("HF_ENDPOINT", &address).env("NO_PROXY", "*").env("HF_HUB_OFFLINE", offline);
        command.env("HF_HUB_CACHE", model.path("cache")).env("HF_TOKEN", "made-up");
        command.env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        let outcome = finish(command.current_dir(model.path(".")).arg("in.png"));
        (outcome, std::mem::take(&mut state.lock().unwrap().requests))
    };

    let (outcome, requests) = run(Fault::None, "1");
    assert!(outcome.unwrap_err().contains("HF_HUB_OFFLINE") && requests.is_empty());
    for fault in [Fault::Portal, Fault::Filter] {
        let message = run(fault, "").0.unwrap_err();
        assert!(message.contains("cannot download config.json of timm/"), "{message}");
    }
    let want = model.run(classify::CLASSIFY, &["in.png"]);
    let (outcome, requests) = run(Fault::Busy, "0");
    assert_eq!(outcome, want);
    assert!(!requests.is_empty() && requests.iter().all(|it| it.contains("Bearer made-up")));
    assert!(model.path("cache/models--timm--resnet18.a1_in1k/refs/main").is_file());
    for offline in ["", "1"] {
        assert_eq!(run(Fault::Portal, offline), (want.clone(), Vec::new()));
    }
}

#[test]
fn any_language_model_comes_by_its_name_with_its_shards() {
    let model = llama::model("qwen2");
    let want = model.run(llama::GENERATE, &["cab", "--tokens=9"]);
    std::fs::rename(model.path("model.safetensors"), model.path("1.safetensors")).unwrap();
    model.set(
        "model.safetensors.index.json",
        json!({"weight_map": {"model.norm.weight": "1.safetensors"}}),
    );
    let address = serve(model.path("."), Arc::default());
    let run = |offline| {
        let mut command = Command::new(llama::GENERATE);
        command.env("HF_ENDPOINT", &address).env("NO_PROXY", "*").env("HF_HUB_OFFLINE", offline);
        command.env("HF_HUB_CACHE", model.path("cache")).env("HF_TOKEN", "made-up");
        finish(command.args(["cab", "--tokens=9", "--model=someone/something"]))
    };
    assert!(run("1").unwrap_err().contains("HF_HUB_OFFLINE"));
    assert_eq!([run(""), run("1")], [want.clone(), want]);
}
