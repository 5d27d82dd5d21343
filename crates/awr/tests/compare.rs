//! `awr compare`, through the binary.

use std::{collections::HashSet, fs, path::Path, process::Command};

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};

const HEADER: &str = "policy,task,subtasks done,subtasks in all,start\n";

/// What was printed, or the error.
fn run(sheet: &Path, flags: &[&str]) -> Result<String, String> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_awr")).arg("compare").arg(sheet).args(flags).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!error.contains("panicked"), "{error}");
    if output.status.success() { Ok(out) } else { Err(error) }
}

fn compare(contents: impl AsRef<[u8]>, flags: &[&str]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    run(file.path(), flags)
}

fn standings(rows: &str) -> Value {
    serde_json::from_str(&compare(format!("{HEADER}{rows}"), &["--json"]).unwrap()).unwrap()
}

fn first_pair(rows: &str) -> Value {
    standings(rows)["comparisons"][0].take()
}

/// Trials of four subtasks, from starts 1, 2 and so on.
fn rows(policy: &str, task: &str, done: &[u32]) -> String {
    done.iter().zip(1..).map(|(done, start)| format!("{policy},{task},{done},4,{start}\n")).collect()
}

fn without_starts(rows: &str) -> String {
    rows.lines().map(|row| format!("{}\n", row.rsplit_once(',').unwrap().0)).collect()
}

fn assert_near(found: &Value, wanted: f64) {
    assert!((found.as_f64().unwrap() - wanted).abs() < 1e-4, "{found} is not {wanted}");
}

#[test]
fn the_table_is_the_papers_and_names_a_clear_winner() {
    let sheet = HEADER.to_string()
        + &rows("calibrated", "cube", &[4; 10])
        + &rows("bc", "cube", &[2, 1, 2, 3, 0, 2, 1, 2, 4, 1])
        + &rows("pretrained", "cube", &[0; 10]);
    let table = compare(sheet, &[]).unwrap();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    let expected =
        "task pretrained bc calibrated cube 0.00 (0.0 to 2.7) 4.50 (2.5 to 6.7) 10.00 (7.3 to 10.0)";
    assert!(words.contains(expected) && words.contains("calibrated won"), "{table}");
}

#[test]
fn shared_starts_reveal_a_gap_that_their_difficulty_hides() {
    let hard_and_easy = [0, 3].repeat(8);
    let sheet = rows("a", "cube", &hard_and_easy) + &rows("b", "cube", &[1, 4].repeat(8));
    let (paired, unpaired) = (first_pair(&sheet), first_pair(&without_starts(&sheet)));
    assert_eq!(
        [&paired["ahead"], &paired["paired"], &paired["verdict"]],
        [&json!("b"), &json!(true), &json!("better")]
    );
    assert_eq!([&unpaired["paired"], &unpaired["verdict"]], [&json!(false), &json!("open")]);
    assert_near(&paired["gap"]["mean"], 0.25);
}

#[test]
fn a_few_perfect_trials_are_no_verdict() {
    for count in 1..=4 {
        let pair = first_pair(&(rows("a", "cube", &vec![4; count]) + &rows("b", "cube", &vec![0; count])));
        assert_eq!(pair["verdict"], "open", "{pair}");
    }
}

#[test]
fn the_trials_asked_for_give_a_verdict() {
    for (b, verdict) in [([2, 4, 3, 1, 4], "better"), ([3, 1, 4, 0, 2], "alike")] {
        let sheet =
            |times| rows("a", "cube", &[1, 3, 4, 0, 2].repeat(times)) + &rows("b", "cube", &b.repeat(times));
        let more = first_pair(&sheet(1))["more_trials"].as_u64().unwrap() as usize;
        assert_eq!(first_pair(&sheet(1 + more.div_ceil(5)))["verdict"], verdict);
    }
}

#[test]
fn more_trials_of_an_easy_task_win_nothing() {
    let sheet = [
        ("a", "easy", 40, 4),
        ("a", "hard", 4, 0),
        ("b", "easy", 4, 4),
        ("b", "hard", 40, 0),
        ("a", "own", 9, 4),
    ];
    let pair =
        first_pair(&sheet.map(|(policy, task, count, done)| rows(policy, task, &vec![done; count])).concat());
    assert_near(&pair["gap"]["mean"], 0.);
    assert_eq!(pair["left_out"], 9);
}

#[test]
fn an_unfinished_sheet_stays_paired_and_says_what_it_left_out() {
    let found = standings(&(rows("a", "cube", &[3; 6]) + &rows("b", "cube", &[1; 5]) + "b,cube,,4,6\n"));
    let pair = &found["comparisons"][0];
    assert_eq!(
        [&pair["paired"], &pair["trials"], &pair["left_out"]],
        [&json!(true), &json!([5, 5]), &json!(1)]
    );
    assert!(found["notes"][0].as_str().unwrap().contains("line 13"));
}

#[test]
fn a_baseline_limits_the_comparisons() {
    let sheet =
        HEADER.to_string() + &["a", "b", "c", "d"].map(|policy| rows(policy, "cube", &[1, 2])).concat();
    assert_eq!(compare(&sheet, &[]).unwrap().matches(" over ").count(), 6);
    assert_eq!(compare(&sheet, &["--baseline", "B"]).unwrap().matches(" over ").count(), 3);
    assert!(compare(&sheet, &["--baseline", "e"]).unwrap_err().contains("a, b, c, d"));
}

#[test]
fn typed_and_saved_sheets_give_one_table() {
    let body = rows("bc", "red cube", &[1, 2, 0]) + &rows("calibrated", "red cube", &[4, 3, 3]);
    let plain = format!("{HEADER}{body}");
    let variants = [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        format!("sep=;\n{}", plain.replace(',', ";").replace(";4;", ";4,0;")),
        plain.replace(',', "\t"),
        plain.replace(',', " , "),
        format!("Trials of the task,,\n\n{HEADER},,,,\n{body}\n\n{HEADER}"),
        format!("Arm,TASK,subtasks_done,Total,Start,Notes\n{}", body.replace('\n', ",slow, but fine\n")),
        format!("{HEADER}{}", body.lines().rev().collect::<Vec<_>>().join("\n")),
        plain.replace("bc,red cube,2,4,2", "BC,\"Red\u{a0} cube\",2.0,4,02"),
    ];
    for variant in variants {
        assert_eq!(compare(&variant, &[]), compare(&plain, &[]), "{variant}");
    }
}

#[test]
fn a_doubtful_sheet_is_refused_with_its_line_and_cause() {
    let faults = [
        ("a,cube,5,4,2", "line 4: 5 subtasks are done, of only 4"),
        ("a,cube,0.75,4,2", "line 4: `subtasks done` is \"0.75\""),
        ("a,cube,-1,4,2", "`subtasks done` is \"-1\""),
        ("a,cube,NaN,4,2", "`subtasks done` is \"NaN\""),
        ("a,cube,0,0,2", "`subtasks in all` is \"0\""),
        ("a,cube,1,5,2", "5 subtasks here and 4 on line 2"),
        (",cube,1,4,2", "`policy` is empty"),
        ("a,cube,2,0,4,2", "more cells than the header"),
        ("a,cube,1,4,\"2\nb,cube,1,4,2", "quotation mark"),
    ];
    for (row, cause) in faults {
        let error = compare(format!("{HEADER}a,cube,1,4,1\n\n{row}\n"), &[]).unwrap_err();
        assert!(error.contains(cause), "{row}: {error}");
    }
    let many: String = (0..33).map(|policy| rows(&policy.to_string(), "cube", &[1])).collect();
    let sheets = [
        (vec![], "no header"),
        (b"policy,task,total\na,cube,4".to_vec(), "no `subtasks done`"),
        (b"policy,task,done,total,model\n".to_vec(), "could both be `policy`"),
        (b"\xff\xfep\0".to_vec(), "UTF-8"),
        (format!("{HEADER}{many}").into_bytes(), "more than 32 policies"),
        (vec![b'a'; 17 << 20], "limit of 16 MB"),
    ];
    for (sheet, cause) in sheets {
        assert!(compare(sheet, &[]).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn a_damaged_sheet_never_panics() {
    let sheet = format!("{HEADER}{}{}", rows("a", "é", &[1, 4]), rows("b", "é", &[0, 2]));
    let (signs, mut rng) = (Vec::from_iter(",;\"\n\r'é09-. ".chars()), ChaCha8Rng::seed_from_u64(0));
    for _ in 0..100 {
        let damage = |c| if rng.random_bool(0.03) { signs[rng.random_range(0..signs.len())] } else { c };
        let outcome = compare(sheet.chars().map(damage).collect::<String>(), &[]);
        assert!(outcome.map_or_else(|error| error.starts_with("error: "), |table| !table.contains("NaN")));
    }
}

#[test]
fn a_blank_sheet_is_shuffled_safe_to_open_and_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trials.csv");
    let flags = ["--blank", "--task", "=1+1;@now", "--task", "Pick, then place", "--subtasks", "3,4"];
    run(&path, &flags).unwrap();
    let blank = fs::read_to_string(&path).unwrap();
    assert!(blank.contains(",'=1+1;'@now,,3,1\n"), "{blank}");
    let policies: Vec<_> = blank.lines().skip(1).map(|row| row.split(',').next().unwrap()).collect();
    let usual = HashSet::from(["pretrained", "bc", "top-awr", "calibrated"]);
    assert!(
        policies.len() == 80 && policies.chunks(4).all(|start| HashSet::from_iter(start.to_vec()) == usual)
    );
    assert!(policies.chunks(4).collect::<HashSet<_>>().len() > 8);
    assert!(run(&path, &[]).unwrap_err().contains("no trial has a result"));

    fs::write(&path, blank.replace(",,", ",2,")).unwrap();
    assert!(run(&path, &flags).unwrap_err().contains("exists"));
    let table = run(&path, &[]).unwrap();
    assert!(table.contains("\n=1+1") && table.contains("20 paired"), "{table}");
}
