//! Remote models, against stand-ins written from the providers' references.

mod mock;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use awr_data::table::Table;
use mock::*;
use serde_json::{Value, json};

const RISING: [f64; 4] = [-4., -3., -2., -1.];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Provider {
    Compatible,
    OpenAi,
    Gemini,
}
use Provider::*;

impl Provider {
    fn answer(self, text: &str, top: &[(&str, f32)]) -> Reply {
        if self == Gemini { generation(text, top) } else { completion(text, top) }
    }

    /// A mock in this provider's place, `awr` set up for it, and what `--model` takes.
    fn serve(self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Mock, Awr, String) {
        let mock = if self == Gemini { Mock::start(answer) } else { Mock::chat(answer) };
        let (mut awr, address) = (Awr::new(), mock.address.clone());
        let (key, model) = match self {
            Compatible => ("AWR_API_KEY", mock.model()),
            OpenAi => ("OPENAI_API_KEY", "openai:mock".into()),
            Gemini => ("GEMINI_API_KEY", "gemini:mock".into()),
        };
        awr.environment = vec![
            ("OPENAI_BASE_URL", format!("{address}/v1")),
            ("GOOGLE_GEMINI_BASE_URL", address),
            (key, KEY.into()),
        ];
        (mock, awr, model)
    }
}

fn score(awr: &Awr, model: &str) -> Result<Value, String> {
    let out = awr.run(&["score", CLIP, "--task", "Stack the cups", "--json", "--model", model])?;
    Ok(serde_json::from_str(&out).unwrap())
}

#[test]
fn each_provider_is_asked_in_its_own_form_after_one_probe_without_frames() {
    for (provider, path, header, field) in [
        (Compatible, "/v1/chat/completions", "authorization: bearer", "/max_tokens"),
        (OpenAi, "/v1/chat/completions", "authorization: bearer", "/max_completion_tokens"),
        (
            Gemini,
            "/v1beta/models/mock:generateContent",
            "x-goog-api-key:",
            "/generationConfig/responseLogprobs",
        ),
    ] {
        let (mock, awr, model) = provider.serve(move |request| provider.answer("True", &rising(request)));
        let found = score(&awr, &model).unwrap();
        assert_eq!((numbers(&found["log_p_true"]), &found["chat_template"]), (RISING.into(), &json!(true)));
        let asked: Vec<_> = mock.requests().into_iter().filter(|request| request.path == path).collect();
        // Between the probe and the four prefixes, all but Gemini are asked how much of a prompt they read.
        assert_eq!((asked.len(), asked[0].images().len()), (if provider == Gemini { 5 } else { 6 }, 0));
        assert!(
            asked[4].headers.contains(&format!("{header} {KEY}")) && asked[4].body.pointer(field).is_some()
        );
        assert!(
            asked[4].text().ends_with(
                "Stack the cups. Decide whether the above statement is True or not. The answer is:"
            )
        );
        assert!(asked[4].body["continue_final_message"].is_null());
    }
}

#[test]
fn gemini_leaves_out_a_log_probability_of_zero() {
    let (_mock, awr, model) = Gemini.serve(|_| generation("True", &[("True", 0.), ("False", -20.)]));
    assert_eq!(numbers(&score(&awr, &model).unwrap()["log_p_true"]), [0.; 4]);
}

#[test]
fn gemini_takes_either_key_variable_in_the_order_of_its_own_library() {
    let (mock, mut awr, model) = Gemini.serve(|_| reply(403, "no"));
    awr.environment.push(("GOOGLE_API_KEY", "the-other".into()));
    assert!(score(&awr, &model).unwrap_err().contains("check GOOGLE_API_KEY"));
    assert!(mock.requests()[0].headers.contains("x-goog-api-key: the-other"));
}

#[test]
fn a_reply_that_gemini_broke_off_is_refused() {
    let broken = |whole: Reply| Reply { body: whole.body.replace("STOP", "SAFETY"), ..whole };
    let (_mock, awr, model) = Gemini.serve(move |request| broken(generation("True", &rising(request))));
    assert!(score(&awr, &model).unwrap_err().contains("SAFETY"));
}

#[test]
fn frames_for_this_machine_go_through_no_proxy() {
    let proxy = Mock::start(|_| reply(502, ""));
    let (_mock, mut awr, model) = Compatible.serve(|request| completion("", &rising(request)));
    awr.environment
        .extend(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.address.clone())));
    awr.environment.extend(["no_proxy", "NO_PROXY"].map(|name| (name, String::new())));
    assert!(score(&awr, &model).is_ok() && proxy.requests().is_empty());
}

#[test]
fn a_passing_fault_is_retried_and_a_lasting_one_is_named() {
    type Fault = fn() -> Reply;
    let faults: [(Fault, &str); 5] = [
        (
            || reply(429, json!({"error": {"code": 429, "message": "Slow down"}})),
            "429 Too Many Requests: Slow down",
        ),
        (|| reply(503, "<h1>Busy</h1>"), "503"),
        (|| reply(200, r#"{"choices": [{"mess"#), "malformed"),
        (|| reply(200, json!({"choices": [], "candidates": 7})), "malformed"),
        (
            || {
                sleep(Duration::from_secs(5));
                reply(500, "too late")
            },
            "timed out",
        ),
    ];
    std::thread::scope(|scope| {
        for (provider, (fault, named)) in
            [OpenAi, Gemini].into_iter().flat_map(|p| faults.map(|fault| (p, fault)))
        {
            scope.spawn(move || {
                let answer =
                    move |r: &Request| if r.number == 2 { fault() } else { provider.answer("", &rising(r)) };
                let (_mock, awr, model) = provider.serve(answer);
                awr.configure("timeout_seconds = 2");
                assert_eq!(numbers(&score(&awr, &model).unwrap()["log_p_true"]), RISING);

                let (mock, awr, model) = provider.serve(move |_| fault());
                awr.configure("timeout_seconds = 2\nretries = 1");
                let error = score(&awr, &model).unwrap_err();
                assert!(error.contains(named) && mock.requests().len() == 2, "{provider:?}: {error}");
            });
        }
    });
}

#[test]
fn the_wait_that_a_server_asks_for_is_kept() {
    let details = json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1s"}]);
    for provider in [OpenAi, Gemini] {
        let error = json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}});
        let (_mock, awr, model) = provider.serve(move |request| match (request.number, provider) {
            (0, Gemini) => reply(429, &error),
            (0, _) => Reply { header: "retry-after: 1", ..reply(429, "") },
            _ => provider.answer("", &rising(request)),
        });
        let start = Instant::now();
        score(&awr, &model).unwrap();
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
}

#[test]
fn a_model_without_log_probabilities_gets_no_frame_for_topreward_but_runs_gvl() {
    let lines = "Frame 1: 10%\nFrame 2: 20%\nFrame 3: 30%";
    for (provider, refuses) in [(Compatible, false), (OpenAi, true), (Gemini, false), (Gemini, true)] {
        let (mock, awr, model) =
            provider.serve(move |request| match refuses && request.body.to_string().contains("logprobs") {
                true => reply(400, json!({"error": {"message": "Logprobs is not enabled for this model"}})),
                false => provider.answer(lines, &[]),
            });
        let error = score(&awr, &model).unwrap_err();
        assert!(error.contains("--experiments gvl") && mock.requests_with_frames() == 0, "{error}");
        let found = awr.json(&["eval", DEMO, "--episodes", "0", "--experiments", "gvl", "--model", &model]);
        assert_eq!(found["methods"][0]["episodes"][0]["replies"][0], lines);
        assert_eq!(found["methods"][0]["voc"]["real"]["episodes"], 1);
    }
}

#[test]
fn a_key_reaches_its_own_provider_and_no_message_or_file() {
    for provider in [Compatible, OpenAi, Gemini] {
        let wrong = json!({"error": {"message": format!("Incorrect API key provided: {KEY}")}});
        let (mock, mut awr, model) = provider.serve(move |_| reply(401, &wrong));
        let error = score(&awr, &model).unwrap_err();
        let (variable, _) = awr.environment.pop().unwrap();
        assert!(error.contains("Incorrect API key") && error.contains(variable), "{error}");
        let asked = mock.requests().len();
        assert!(asked <= 2, "a refusal is not retried");
        if provider != Compatible {
            assert!(
                score(&awr, &model).unwrap_err().contains("needs a key") && mock.requests().len() == asked
            );
        }

        let (_mock, awr, model) = provider.serve(move |_| provider.answer(KEY, &[(KEY, -1.), ("True", -2.)]));
        let experiments = ["--experiments", "gvl,answer-token", "--failed", "0"];
        awr.json(&[&["eval", DEMO, "--episodes", "0,1", "--model", &model], &experiments[..]].concat());
        assert!(awr.any_file_holds("[key]") && !awr.any_file_holds(KEY));
    }
    let (mock, awr, _) = OpenAi.serve(|request| completion("", &rising(request)));
    score(&awr, &mock.model()).unwrap();
    assert!(mock.requests().iter().all(|request| !request.headers.contains(KEY)));
    let with_password = mock.model().replace("//", &format!("//me:{KEY}@"));
    assert!(score(&awr, &with_password).unwrap_err().contains("AWR_API_KEY"));
}

/// "True" is not listed until the video has this many frames.
fn late(frames: usize) -> impl Fn(&Request) -> Reply {
    move |request| match request.images().len() < frames {
        true => completion("", &[("False", -0.1), ("No", -7.), ("True", -9999.)]),
        false => completion("", &rising(request)),
    }
}

#[test]
fn a_curve_that_is_mostly_bounds_is_refused() {
    let (_mock, awr, model) = Compatible.serve(late(4));
    assert!(score(&awr, &model).unwrap_err().contains("3 of 4 prefixes"));
}

#[test]
fn annotation_records_bounds_resumes_and_sends_frames_only_to_a_named_model() {
    let allowed = Arc::new(AtomicUsize::new(20));
    let quota = allowed.clone();
    let (mock, awr, model) = OpenAi.serve(move |request| match request.number < quota.load(SeqCst) {
        true => late(2)(request),
        false => reply(429, "over quota"),
    });
    let annotate = ["annotate", DEMO, "--out", "run", "--episodes", "0,1", "--model", &model];
    assert!(awr.run(&annotate).unwrap_err().contains("cannot score episode 1"));

    allowed.store(usize::MAX, SeqCst);
    let before = mock.requests().len();
    assert!(awr.run(&annotate[..6]).unwrap_err().contains("add --model 'openai:mock'"));
    assert!(
        awr.run(&["eval", DEMO, "--out", "run", "--experiments", "gvl"]).unwrap_err().contains("add --model")
    );
    assert_eq!(mock.requests().len(), before);

    awr.run(&annotate).unwrap();
    let is_score = |request: &&Request| request.body["logprobs"] == true && !request.images().is_empty();
    assert_eq!(
        mock.requests()[before..].iter().filter(is_score).count(),
        16,
        "one episode and its three controls"
    );
    let scores = Table::read(awr.path("run/scores.parquet")).unwrap();
    assert_eq!(scores.f32s("log_p_true").unwrap(), [-7., -3., -2., -1.].repeat(2));
    assert_eq!(scores.i64s("log_p_true_is_bound").unwrap(), [1, 0, 0, 0].repeat(2));
    assert!(awr.any_file_holds("2 of 8 scores are only upper bounds") && !awr.any_file_holds(KEY));
}
