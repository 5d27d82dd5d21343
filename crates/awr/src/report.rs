//! `report.html`: what a run folder holds, as one page that needs nothing else.

mod marks;
mod rows;
mod strips;
mod weights;

use std::fmt::Write;

use anyhow::{Context, Result};
use awr_core::files::write_atomically;
use awr_reward::Verdict;
use awr_run::{Run, eval, folder::read_optional, tables::Tables};
use serde::Serialize;
use serde_json::Value;

use self::rows::Annotated;

const FILE: &str = "report.html";
/// The episodes that the terminal shows.
const SHORT: usize = 5;

/// What `report/page.js` draws. Each part is there once a command has made it.
#[derive(Serialize)]
pub struct Page {
    name: String,
    annotated: Option<Annotated>,
    training: Option<Value>,
    evaluation: Option<Value>,
}

impl Page {
    pub fn new(run: &Run, tables: &Tables) -> Result<Self> {
        let gather = || {
            let fingerprint = run.datasets.fingerprint()?;
            let evaluation: Option<Value> = read_optional(&run.folder.join(eval::FILE))?;
            let name = run.folder.canonicalize()?;
            anyhow::Ok(Self {
                name: name.file_name().unwrap_or_default().to_string_lossy().into(),
                annotated: tables
                    .annotations
                    .as_ref()
                    .map(|all| Annotated::new(run, all, tables.weights.as_ref()))
                    .transpose()?,
                training: read_optional(&run.folder.join("curves.json"))?,
                evaluation: evaluation
                    .filter(|results| results["dataset_fingerprint"] == fingerprint)
                    .map(without_episodes),
            })
        };
        gather().with_context(|| format!("cannot make {FILE}; all else is saved in {}", run.folder.display()))
    }

    pub fn write(&self, run: &Run) -> Result<()> {
        let path = run.folder.join(FILE);
        write_atomically(&path, html(self)?)?;
        run.reporter.note(&format!("The report is {}", path.display()));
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
        charts = include_str!("report/charts.js"),
        script = include_str!("report/page.js"),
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
