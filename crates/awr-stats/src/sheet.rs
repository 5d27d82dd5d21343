//! Trials as a person typed them or a spreadsheet saved them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fs::File,
    io::Read,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

/// In bytes.
const SIZE_LIMIT: usize = 16 << 20;
/// The longest policy, task or start, in characters.
const NAME_LIMIT: usize = 1000;
const TASK_LIMIT: usize = 1000;
pub const POLICY_LIMIT: usize = 32;
pub const SUBTASK_LIMIT: u32 = 100;
pub const TRIAL_LIMIT: usize = 100_000;
/// The header is among this many rows at the top.
const TITLE_LIMIT: usize = 50;

/// A spreadsheet runs a cell that opens with one of these, unless an apostrophe comes first.
pub const FORMULA_SIGNS: [char; 4] = ['=', '+', '-', '@'];

/// Each column's names, the usual one first. Case, spaces and punctuation do not count.
pub const COLUMNS: [&[&str]; 5] = [
    &["policy", "arm", "model", "method"],
    &["task", "instruction"],
    &["subtasks done", "done", "subtasks completed", "completed subtasks", "completed"],
    &["subtasks in all", "total", "subtasks total", "total subtasks", "subtasks", "in all", "out of"],
    &["start", "start id", "start position", "seed"],
];
const POLICY: usize = 0;
const TASK: usize = 1;
const DONE: usize = 2;
const TOTAL: usize = 3;
/// The only one that may be absent.
const START: usize = 4;

/// Names that differ only in case or spacing have the same key.
pub struct Name {
    pub shown: String,
    pub key: String,
}

impl Name {
    pub fn new(cell: &str) -> Self {
        let cell = cell.trim();
        let cell = cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_SIGNS)).unwrap_or(cell);
        let words = cell.split(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
        let shown = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        Self { key: shown.to_lowercase(), shown }
    }
}

/// Policies and tasks are named by their keys.
pub struct Trial {
    pub task: String,
    pub start: Option<String>,
    /// The share of the subtasks done.
    pub score: f64,
}

pub struct Task {
    pub name: String,
    subtasks: u32,
    first_line: usize,
}

pub struct Policy {
    pub name: String,
    pub trials: Vec<Trial>,
}

#[derive(Default)]
pub struct Sheet {
    pub policies: BTreeMap<String, Policy>,
    pub tasks: BTreeMap<String, Task>,
    /// The lines of the rows that have no result.
    pub unfilled: Vec<usize>,
}

impl Sheet {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = vec![];
        let file = File::open(path).context("cannot open it (--blank writes a new sheet)")?;
        file.take(SIZE_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= SIZE_LIMIT, "it is past the limit of {} MB", SIZE_LIMIT >> 20);
        let text = String::from_utf8(bytes).context("it is not UTF-8 text; save it as \"CSV UTF-8\"")?;
        Self::parse(&text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn parse(text: &str) -> Result<Self> {
        let (header, mut sheet) = (Header::find(text)?, Self::default());
        for (count, row) in rows(text, header.separator).skip_while(|row| row.line <= header.line).enumerate()
        {
            ensure!(count < TRIAL_LIMIT, "it has more than {TRIAL_LIMIT} rows");
            sheet.add(&header, &row).with_context(|| format!("line {}", row.line))?;
        }
        ensure!(!sheet.policies.is_empty(), "no trial has a result yet; fill in `{}`", COLUMNS[DONE][0]);
        Ok(sheet)
    }

    fn add(&mut self, header: &Header, Row { line, cells }: &Row) -> Result<()> {
        // An open quotation mark takes in the rows below it, and their trials would be lost unseen.
        let is_row = |text: &str| text.matches(char::from(header.separator)).count() >= TOTAL;
        ensure!(
            !cells.iter().any(|cell| cell.lines().skip(1).any(is_row)),
            "a cell runs on over the rows below; close its quotation mark"
        );
        let cell =
            |column: usize| header.places[column].and_then(|place| cells.get(place)).unwrap_or("").trim();
        if column_named(cell(POLICY)) == Some(POLICY) && column_named(cell(DONE)) == Some(DONE) {
            return Ok(());
        }
        ensure!(
            header.ends_in_notes || cells.iter().skip(header.width).all(|cell| cell.trim().is_empty()),
            "it has more cells than the header; put quotation marks round text that holds a {:?}",
            char::from(header.separator)
        );
        if cell(DONE).is_empty() {
            self.unfilled.push(*line);
            return Ok(());
        }

        let name = |column: usize| {
            let label = COLUMNS[column][0];
            ensure!(cell(column).chars().count() <= NAME_LIMIT, "`{label}` is over {NAME_LIMIT} characters");
            let name = Name::new(cell(column));
            ensure!(column == START || !name.key.is_empty(), "`{label}` is empty; every trial needs one");
            Ok(name)
        };
        let number = |column: usize, least: u32| {
            count(cell(column)).filter(|n| (least..=SUBTASK_LIMIT).contains(n)).with_context(|| {
                let (label, found) = (COLUMNS[column][0], format!("{:.40}", cell(column)));
                format!("`{label}` is {found:?}; write a whole number from {least} to {SUBTASK_LIMIT}")
            })
        };
        let (policy, task, start) = (name(POLICY)?, name(TASK)?, name(START)?.key);
        let (done, subtasks) = (number(DONE, 0)?, number(TOTAL, 1)?);
        ensure!(done <= subtasks, "{done} subtasks are done, of only {subtasks}; correct one of the two");

        let new = Task { name: task.shown, subtasks, first_line: *line };
        let known = self.tasks.entry(task.key.clone()).or_insert(new);
        ensure!(
            known.subtasks == subtasks,
            "{:?} has {subtasks} subtasks here and {} on line {}; correct one, or name the tasks apart",
            known.name,
            known.subtasks,
            known.first_line
        );
        let start = (!start.is_empty()).then(|| count(&start).map_or(start, |number| number.to_string()));
        let trial = Trial { task: task.key, start, score: f64::from(done) / f64::from(subtasks) };
        self.policies
            .entry(policy.key)
            .or_insert(Policy { name: policy.shown, trials: vec![] })
            .trials
            .push(trial);
        ensure!(self.policies.len() <= POLICY_LIMIT, "there are more than {POLICY_LIMIT} policies");
        ensure!(self.tasks.len() <= TASK_LIMIT, "there are more than {TASK_LIMIT} tasks");
        Ok(())
    }
}

/// A whole number, which a spreadsheet may have written as 2.0 or 2,00.
fn count(cell: &str) -> Option<u32> {
    let number: f64 = cell.trim_start_matches('\'').replace(',', ".").parse().ok()?;
    (f64::from(number as u32) == number).then_some(number as u32)
}

struct Row {
    line: usize,
    cells: StringRecord,
}

/// The rows that are not blank.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes());
    // Reading valid text of any shape from memory cannot fail.
    reader.into_records().flatten().filter(|cells| !cells.as_slice().trim().is_empty()).map(|cells| {
        // A record's position is that of the empty lines before it.
        let (line, byte) = cells.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        Row { line: line + text.as_bytes()[byte..].iter().take_while(|&&byte| byte == b'\n').count(), cells }
    })
}

fn column_named(cell: &str) -> Option<usize> {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let cell = letters(cell);
    COLUMNS.iter().position(|names| names.iter().any(|name| letters(name) == cell))
}

struct Header {
    separator: u8,
    line: usize,
    /// Where each of [`COLUMNS`] is.
    places: [Option<usize>; 5],
    width: usize,
    /// Then a stray separator in the last cell does no harm.
    ends_in_notes: bool,
}

impl Header {
    /// The row that names the most columns, under whichever separator.
    fn find(text: &str) -> Result<Self> {
        let top = &text[..text.floor_char_boundary(1 << 16)];
        let candidates = b",;\t|".iter().flat_map(|&separator| {
            rows(top, separator).take(TITLE_LIMIT).map(move |row| {
                let named =
                    row.cells.iter().enumerate().filter_map(|(i, cell)| Some((column_named(cell)?, i)));
                (named.collect::<Vec<_>>(), separator, row)
            })
        });
        let usual = COLUMNS.map(|names| names[0]).join(",");
        let best = candidates.filter(|(named, ..)| !named.is_empty());
        let Some((named, separator, Row { line, cells })) =
            best.min_by_key(|(named, ..)| Reverse(named.len()))
        else {
            bail!("it has no header; its first line should be: {usual}");
        };
        let mut places = HashMap::new();
        for &(column, place) in &named {
            if let Some(other) = places.insert(column, place) {
                let (one, other, label) = (&cells[other], &cells[place], COLUMNS[column][0]);
                bail!("line {line}: {one:?} and {other:?} could both be `{label}`; rename one");
            }
        }
        if let Some(missing) = (0..START).find(|column| !places.contains_key(column)) {
            bail!("line {line}: the header has no `{}`; the columns are {usual}", COLUMNS[missing][0]);
        }
        Ok(Self {
            separator,
            line,
            places: std::array::from_fn(|column| places.get(&column).copied()),
            width: cells.len(),
            ends_in_notes: cells
                .iter()
                .next_back()
                .is_some_and(|last| !last.is_empty() && column_named(last).is_none()),
        })
    }
}
