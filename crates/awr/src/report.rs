//! `report.html`: what a run folder holds, as one page that needs nothing else. `awr review` serves the same page.

mod rows;
mod spans;
pub mod strips;
mod weights;

use std::fmt::Write;

use anyhow::{Context, Result};
use awr_core::files::write_atomically;
use awr_reward::Verdict;
use awr_run::{
    Run,
    datasets::RunEpisode,
    eval,
    folder::{Labels, read_optional},
    robot::quote,
    tables::Tables,
    train,
};
use serde::Serialize;
use serde_json::Value;

use self::rows::Annotated;

const FILE: &str = "report.html";
/// The episodes that the terminal shows.
const SHORT: usize = 5;

const SCRIPTS: [&str; 7] = [
    include_str!("report/charts.js"),
    include_str!("report/marks.js"),
    include_str!("report/player.js"),
    include_str!("report/episodes.js"),
    include_str!("report/summary.js"),
    include_str!("report/results.js"),
    include_str!("report/page.js"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Videos {
    /// As thumbnails of the scored camera.
    InThePage,
    Served,
}

/// What the scripts draw. Each part is there once a command has made it.
#[derive(Serialize)]
pub struct Page {
    name: String,
    fingerprint: String,
    /// The datasets and the run folder, as a command names them.
    target: String,
    served: bool,
    findings: Vec<String>,
    /// Whether the owner has said that each annotated episode failed.
    marks: Vec<Option<bool>>,
    annotated: Option<Annotated>,
    training: Option<Value>,
    outcome: Option<Value>,
    evaluation: Option<Value>,
}

impl Page {
    pub fn new(run: &Run, tables: &Tables, videos: Videos) -> Result<Self> {
        let gather = || {
            let (fingerprint, annotations) = (run.datasets.fingerprint()?, tables.annotations.as_ref());
            let evaluation: Option<Value> = read_optional(&run.folder.join(eval::FILE))?;
            let (name, out) = (run.folder.canonicalize()?, run.folder.display().to_string());
            let words = run.sources.iter().map(String::as_str).chain(["--out", &out]).map(quote);
            let mut page = Self {
                name: name.file_name().unwrap_or_default().to_string_lossy().into(),
                target: words.collect::<Result<Vec<_>>>()?.join(" "),
                served: videos == Videos::Served,
                findings: run.findings(),
                marks: vec![],
                annotated: annotations
                    .map(|all| Annotated::new(run, all, tables.weights.as_ref(), videos))
                    .transpose()?,
                training: read_optional(&run.folder.join("curves.json"))?,
                outcome: read_optional(&run.folder.join(train::OUTCOME))?.filter(Value::is_object),
                evaluation: evaluation
                    .filter(|results| results["dataset_fingerprint"] == fingerprint)
                    .map(without_episodes),
                fingerprint,
            };
            page.read_marks(run, annotations.map_or(&[], |all| &all.episodes)).map(|()| page)
        };
        gather().with_context(|| format!("cannot make {FILE}; all else is saved in {}", run.folder.display()))
    }

    /// `episodes` are the annotated ones.
    pub fn read_marks(&mut self, run: &Run, episodes: &[RunEpisode]) -> Result<()> {
        let labels = Labels::read(&run.folder)?;
        self.marks = episodes.iter().map(|episode| labels.own(episode)).collect();
        if let Some(outcome) = &mut self.outcome {
            let is_current = outcome["labels"] == labels.digest(&run.datasets).to_string()
                && outcome["dataset_fingerprint"] == self.fingerprint;
            outcome["is_stale"] = (!is_current).into();
        }
        Ok(())
    }

    /// The keys of those that it shows.
    pub fn cameras(&self) -> Vec<String> {
        self.annotated
            .iter()
            .flat_map(|annotated| &annotated.cameras)
            .map(|camera| camera.key.clone())
            .collect()
    }

    pub fn html(&self) -> Result<String> {
        html(self)
    }

    pub fn write(&self, run: &Run) -> Result<()> {
        let path = run.folder.join(FILE);
        write_atomically(&path, self.html()?)?;
        run.reporter.note(&format!(
            "The report is {}; to watch and mark episodes: awr review {}",
            path.display(),
            self.target
        ));
        Ok(())
    }

    /// The top of the page's list, for the terminal.
    pub fn worst_episodes(&self) -> String {
        let mut text = String::from("Worst episodes  outcome  paused  setbacks");
        for episode in self.annotated.iter().flat_map(|annotated| annotated.episodes.iter().take(SHORT)) {
            let (id, paused, setbacks) = (&episode.name, episode.paused_seconds, episode.setbacks.len());
            let outcome = episode.outcome.map_or("-".into(), |outcome| format!("{outcome:.2}"));
            write!(text, "\n{id:<14}  {outcome:>7}  {paused:4.1} s  {setbacks:8}").ok();
            if let Some(verdict @ (Verdict::Failed | Verdict::Unsure)) = episode.verdict {
                write!(text, "  {}: {}", verdict.name(), episode.reason).ok();
            }
        }
        text
    }
}

/// The page shows each method's summary, and leaves its curves to the JSON file.
fn without_episodes(mut results: Value) -> Value {
    for method in results["methods"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        method.retain(|key, _| key != "episodes" && key != "tasks");
    }
    results
}

fn html(page: &impl Serialize) -> Result<String> {
    // With no `<` in the data, no text of a dataset can end the element that holds it.
    let data = serde_json::to_string(page)?.replace('<', "\\u003c");
    Ok(format!(
        include_str!("report/page.html"),
        style = include_str!("report/page.css"),
        script = SCRIPTS.join("\n"),
        data = data,
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_leave_the_data() {
        let task = "</script><!-- <b>bold</b> {script}";
        let page = super::html(&[task]).unwrap();
        let data = page.split_once("id=\"data\">").unwrap().1.split_once('<').unwrap().0;
        assert_eq!(serde_json::from_str::<[String; 1]>(data).unwrap(), [task]);
    }
}
