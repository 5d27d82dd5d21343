//! OpenAI-compatible servers, against stand-ins. Whatever needs a key is tested through the binary.

#[allow(dead_code, reason = "the binary's tests use the rest")]
mod mock;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use awr_data::Image;
use awr_vlm::{
    Answers, Clip, Frame,
    LogP::{AtMost, Exactly},
    PromptSegment, Scorer, Turn,
    remote::{Need, RemoteScorer, Settings},
};
use mock::*;
use serde_json::{Value, json};

/// Does `ask` with a clip of one image.
fn with_clip<T>(
    model: &str,
    need: Need,
    ask: impl Fn(&mut dyn Clip, Turn) -> anyhow::Result<T>,
) -> Result<T, String> {
    let settings = Settings { concurrency: 2, retries: 0, ..Settings::default() };
    let run = || {
        let scorer = RemoteScorer::connect(model, Some(16), need, &settings)?;
        let image = Image { width: 1, height: 1, rgb: vec![0; 3] };
        ask(&mut *scorer.clip(&mut [Ok(image)].into_iter())?, scorer.turn())
    };
    run().map_err(|error| format!("{error:#}"))
}

fn video(frames: u32) -> Vec<Frame> {
    (0..frames).map(|i| Frame { image: 0, seconds: f64::from(i) * 0.75 }).collect()
}

/// After each prefix.
fn score(model: &str, frames: u32) -> Result<(Answers, Turn), String> {
    let prefixes = Vec::from_iter(1..=frames as usize);
    with_clip(model, Need::LogProbabilities, |clip, turn| {
        Ok((clip.answers(&video(frames), &prefixes, "Stack")?, turn))
    })
}

fn chat(model: &str, images: usize) -> Result<Vec<String>, String> {
    let prompt =
        [vec![PromptSegment::Text("Order these:".into())], vec![PromptSegment::Image(0); images]].concat();
    with_clip(model, Need::Text, |clip, _| clip.replies(std::slice::from_ref(&prompt), 8))
}

/// `reply` with its JSON changed.
fn with(reply: Reply, change: impl Fn(&mut Value)) -> Reply {
    let mut body = serde_json::from_str(&reply.body).unwrap();
    change(&mut body);
    Reply { body: body.to_string(), ..reply }
}

/// vLLM, with a byte to a token. `has` names what this version and model do not ignore or refuse.
fn vllm(has: &'static [&str]) -> Mock {
    Mock::start(move |request| {
        let field = |name: &str| if has.contains(&name) { &request.body[name] } else { &Value::Null };
        let render = |part: &Value| match part["type"].as_str().unwrap() {
            "text" => part["text"].as_str().unwrap().into(),
            kind => format!("<{kind} {}>", field("media_io_kwargs")["video"]["frames_indices"]),
        };
        let mut parts = Vec::from_iter(request.parts());
        parts.sort_by_key(|part| has.contains(&"string template") && part["type"] == "text");
        let is_open = field("continue_final_message") == true;
        let text = String::from_iter(parts.into_iter().map(render)) + if is_open { "" } else { "<|im_end|>" };
        match (request.path.as_str(), request.body["prompt"].as_str()) {
            ("/v1/models", _) => reply(200, json!({"object": "list", "data": [{"id": "served"}]})),
            _ if request.body["model"] != "served" => reply(404, "no such model"),
            _ if text.contains("<video") && !has.contains(&"video") => reply(400, "At most 0 video(s)"),
            ("/tokenize", Some(" True")) => reply(200, json!({"tokens": [1000]})),
            ("/tokenize", Some(" False")) => reply(200, json!({"tokens": [1001]})),
            ("/tokenize", prompt) => reply(200, json!({"tokens": prompt.unwrap_or(&text).as_bytes()})),
            _ if !is_open => completion("True", &[("True", -0.25)]),
            _ if *field("logprob_token_ids") == json!([1000, 1001]) => {
                completion(" No", &[(" True", -30.), (" False", -31.)])
            }
            _ => completion(" No", &[(" No", -1.), ("True", -2.), (" True", -3.)]),
        }
    })
}

#[test]
fn vllm_keeps_the_turn_open_and_scores_any_rank_only_where_it_shows_that_it_can() {
    for (has, yes, no, turn) in [
        (&["continue_final_message", "logprob_token_ids"][..], -30., Exactly(-31.), Turn::Open),
        (&["continue_final_message"], -3., AtMost(-3.), Turn::Open),
        (&[], -0.25, AtMost(-0.25), Turn::Closed),
    ] {
        assert_eq!(score(&vllm(has).address, 2), Ok((Answers::from_iter([[Exactly(yes), no]; 2]), turn)));
    }
}

#[test]
fn vllm_gets_a_video_only_where_it_reads_our_times() {
    let scored = |has| {
        let mock = vllm(has);
        score(&mock.address, 3).unwrap();
        mock.requests().into_iter().filter(|request| request.text().contains("Stack")).collect::<Vec<_>>()
    };
    let sent = |request: &Request| {
        let url = request.parts().next().unwrap()["video_url"]["url"].as_str().unwrap();
        let options = &request.body["media_io_kwargs"]["video"];
        assert_eq!((&options["fps"], &options["num_frames"]), (&json!(1000.), &json!(-1)));
        let jpegs = url.strip_prefix("data:video/jpeg;base64,").unwrap().split(',').count();
        format!("{jpegs} at {} of {}", options["frames_indices"], options["total_num_frames"])
    };
    let mut videos =
        Vec::from_iter(scored(&["continue_final_message", "video", "media_io_kwargs"]).iter().map(sent));
    videos.sort();
    assert_eq!(videos, ["2 at [0,0] of 2", "2 at [0,750] of 751", "3 at [0,750,1500] of 1501"]);
    for has in [&["video"], &["media_io_kwargs"]] {
        assert_eq!(scored(has).iter().map(|request| request.images().len()).max(), Some(3));
    }
}

#[test]
fn a_template_that_would_part_frames_from_their_words_gets_video_or_nothing() {
    let (stills, video) =
        (vllm(&["string template"]), vllm(&["string template", "video", "media_io_kwargs"]));
    for error in [score(&stills.address, 2).unwrap_err(), chat(&video.address, 2).unwrap_err()] {
        assert!(error.contains("--interleave-mm-strings"), "{error}");
    }
    assert!(stills.requests().iter().all(|request| !request.text().contains("Stack")));
    score(&video.address, 2).unwrap();
    chat(&vllm(&[]).address, 2).unwrap();
}

/// Ollama makes a message of each part, and drops the first until the rest fit. It guesses 768 tokens an
/// image for that, and then reports what it really read.
fn ollama(context: usize) -> Mock {
    Mock::chat(move |request| {
        let parts = Vec::from_iter(request.parts());
        let tokens = |first: usize, image: usize| -> usize {
            parts[first..].iter().map(|part| part["text"].as_str().map_or(image, |text| text.len() / 4)).sum()
        };
        let first = (0..parts.len()).find(|&first| tokens(first, 768) <= context).unwrap();
        with(completion("True", &[("True", -1.)]), |body| {
            body["usage"] = json!({"prompt_tokens": tokens(first, 64)})
        })
    })
}

#[test]
fn a_prompt_that_the_server_cuts_short_is_refused() {
    let (usual, long) = (ollama(4096), ollama(16_384));
    for error in [score(&usual.model(), 6), score(&usual.model(), 15)].map(Result::unwrap_err) {
        assert!(error.contains("drops the rest") && error.contains("OLLAMA_CONTEXT_LENGTH"), "{error}");
    }
    assert!(score(&usual.model(), 15).unwrap_err().contains("=16384") && score(&long.model(), 15).is_ok());
    assert!(score(&usual.model(), 5).is_ok() && chat(&usual.model(), 5).is_ok());
    assert!(
        chat(&ollama(5 * 768).model(), 5).unwrap_err().contains("drops the rest"),
        "the instruction is lost"
    );
}

#[test]
fn the_length_is_checked_once_and_again_for_a_longer_video() {
    let mock = ollama(4096);
    let lengths = |clip: &mut dyn Clip, _| {
        Ok([5, 5, 4, 6].map(|n| clip.answers(&video(n), &[n as usize], "Stack").is_ok()))
    };
    assert_eq!(with_clip(&mock.model(), Need::LogProbabilities, lengths), Ok([true, true, true, false]));
    assert_eq!(mock.requests_with_frames(), (2 + 1) + 1 + 1 + 2);
}

/// It takes no temperature, and thinks for 2,000 tokens before it says anything.
fn reasoning(context: u64) -> Mock {
    Mock::chat(move |request| {
        if !request.body["temperature"].is_null() {
            let message = "Unsupported value: 'temperature' does not support 0 with this model.";
            return reply(400, json!({"error": {"message": message, "param": "temperature"}}));
        }
        match request.body["max_tokens"].as_u64().unwrap_or(context) {
            ..=2000 => completion("", &[]),
            _ => with(completion("Done", &[]), |body| body["choices"][0]["finish_reason"] = "stop".into()),
        }
    })
}

#[test]
fn a_reasoning_model_is_given_no_temperature_and_room_to_think() {
    assert_eq!(chat(&reasoning(8000).model(), 1).unwrap(), ["Done"]);
    assert!(chat(&reasoning(1500).model(), 1).unwrap_err().contains("while the model was thinking"));
}

#[test]
fn a_reply_that_rambles_to_the_limit_is_kept_and_one_that_is_withheld_is_not() {
    let rambles = Mock::chat(|_| completion("and on and on", &[]));
    assert_eq!(chat(&rambles.model(), 1).unwrap(), ["and on and on"]);
    assert!(rambles.requests().iter().skip(1).all(|request| request.body["max_tokens"].is_u64()));
    let filters = Mock::chat(|_| {
        with(completion("", &[]), |body| body["choices"][0]["finish_reason"] = "content_filter".into())
    });
    assert!(chat(&filters.model(), 1).unwrap_err().contains("content filter"));
}

#[test]
fn lm_studio_is_sent_no_frame_for_topreward() {
    // It answers a path that it does not know with status 200.
    let mock = Mock::start(|request| match request.path.as_str() {
        "/v1/chat/completions" => completion("True", &[]),
        _ => reply(200, json!({"error": "Unexpected endpoint or method. Returning 200 anyway"})),
    });
    assert!(
        score(&mock.model(), 2).unwrap_err().contains("llama-server") && mock.requests_with_frames() == 0
    );
}

#[test]
fn a_server_that_never_answered_is_not_waited_for() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let model = format!("http://{}/v1#mock", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    assert!(score(&model, 1).unwrap_err().contains("check the address"));
}

#[test]
fn a_redirect_is_not_followed_nor_an_endless_reply_read() {
    let mock = Mock::chat(|_| Reply { header: "location: /elsewhere", ..reply(307, "") });
    assert!(score(&mock.model(), 1).unwrap_err().contains("307"));
    assert!(mock.requests().iter().all(|request| request.path != "/elsewhere"));
    let mock = Mock::chat(|_| reply(200, " ".repeat(17 << 20)));
    assert!(score(&mock.model(), 1).unwrap_err().contains("over 16 MB"));
}

#[test]
fn no_more_requests_run_at_once_than_allowed() {
    let [running, most] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let mock = Mock::chat(move |request| {
        seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(300));
        running.fetch_sub(1, SeqCst);
        completion("", &rising(request))
    });
    score(&mock.model(), 4).unwrap();
    assert_eq!(most.load(SeqCst), 2);
}
