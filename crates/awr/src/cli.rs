//! The command line, and how its flags override a config file.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use awr_core::{Device, PrecisionPolicy};
use awr_reward::Weighting;
use awr_run::{
    Config, Options, Run,
    ids::{Ids, Shard},
};
use clap::{Args, Parser, Subcommand, builder::PossibleValuesParser};

use crate::{compare, eval, serve::Address, terminal::Terminal};

const EXAMPLES: &str = "\
Examples:
  awr run my-dataset --config demo         a first look, in minutes
  awr annotate me/pick-cube                which episodes look bad?
  awr train me/pick-cube --failed 3,17     train, knowing that two episodes failed
  awr eval me/pick-cube --failed 3,17      can the rewards be trusted?
  awr score take.mp4 --task \"Stack the cups\"
  awr serve runs/pick-cube/policies/calibrated";

/// Better robot policies from imperfect demonstrations.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Annotate a dataset, then train on it
    Run {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        annotating: Annotating,
        #[command(flatten)]
        training: Training,
    },
    /// Score the progress of every episode with a frozen-language model
    Annotate {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        annotating: Annotating,
    },
    /// Train one policy per weighting, from the same start and the same batches
    Train {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        training: Training,
    },
    /// Measure how good the rewards are: the paper's experiments and baselines, with controls
    Eval {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        annotating: Annotating,
        #[command(flatten)]
        arguments: eval::Arguments,
    },
    /// Score the progress of one clip
    Score {
        /// An MP4 file or, with --follow, - for PPM images on stdin
        video: PathBuf,
        /// What the robot should be doing
        #[arg(long, value_name = "TEXT")]
        task: String,
        /// Print one JSON object; with --follow, one a line
        #[arg(long)]
        json: bool,
        /// Score frames as they arrive, two a second, each from the past alone
        #[arg(long, conflicts_with = "prefixes")]
        follow: bool,
        /// The frames a second that arrive on stdin [default: 2]
        #[arg(long, value_name = "X", requires = "follow")]
        fps: Option<f64>,
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        scoring: Scoring,
    },
    /// Answer observations with action chunks, over openpi's websocket protocol
    Serve {
        /// A policy's folder, such as runs/NAME/policies/calibrated
        policy: String,
        #[command(flatten)]
        address: Address,
        #[command(flatten)]
        common: Common,
    },
    /// Tell which policy won from a sheet of trials, or write a blank sheet
    Compare(compare::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Common {
    /// A TOML file, or a built-in preset: demo, so100, paper
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// cpu, cuda, cuda:N, or cuda:0,1 to train on several GPUs [default: cpu]
    #[arg(long)]
    device: Option<Device>,
    /// f32, bf16, int16, mixed or int8 [default: the fastest here that stays close to f32]
    #[arg(long)]
    precision: Option<PrecisionPolicy>,
}

#[derive(Args)]
pub struct Target {
    /// A LeRobot dataset: a folder or a Hub id
    pub dataset: String,
    /// Where results go [default: runs/<dataset name>]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace what DIR holds, if it came from other settings or other data
    #[arg(long)]
    pub overwrite: bool,
    /// Do only part I (from 0) of N of the scoring, or of filling the feature cache
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Use only these episodes, such as 0-9,12
    #[arg(long, value_name = "LIST")]
    episodes: Option<Ids>,
    /// Use this in place of the dataset's task text
    #[arg(long, value_name = "TEXT")]
    task: Option<String>,
    /// Go on without the episodes that cannot be read
    #[arg(long)]
    skip_broken: bool,
    /// How strongly progress is weighted [default: 2]
    #[arg(long, value_name = "X")]
    tau: Option<f64>,
    /// The largest weight [default: 2]
    #[arg(long, value_name = "X")]
    delta_max: Option<f64>,
    /// Episodes known to have failed, such as 3,17; the others count as successes
    #[arg(long, value_name = "LIST")]
    failed: Option<Ids>,
}

#[derive(Args)]
#[command(next_help_heading = "Scoring")]
pub struct Scoring {
    /// The frozen-language model: a Hub id or a folder. Or a remote one, which is sent the frames:
    /// http://HOST:PORT/v1, openai:NAME or gemini:NAME
    #[arg(long, value_name = "ID|DIR|URL")]
    model: Option<String>,
    /// How many prefixes of each video to score [default: 15]
    #[arg(long, value_name = "K")]
    prefixes: Option<usize>,
    /// The most frames that the model sees [default: 15 for SmolVLM2 and remote models, else 128]
    #[arg(long, value_name = "N")]
    max_frames: Option<usize>,
    /// The side that frames are stretched to [default: the model's]
    #[arg(long, value_name = "PX")]
    image_size: Option<usize>,
}

#[derive(Args)]
pub struct Annotating {
    #[command(flatten)]
    scoring: Scoring,
    /// The camera to score [default: one that shows the scene]
    #[arg(long, value_name = "KEY")]
    camera: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Training")]
pub struct Training {
    /// [default: smolvla]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = PossibleValuesParser::new(awr_run::config::policy_names()))]
    policy: Option<String>,
    /// A policy to start from, or `none` [default without --config: lerobot/smolvla_base]
    #[arg(long, value_name = "ID|DIR")]
    init: Option<String>,
    #[arg(long, value_name = "A,B", value_delimiter = ',', help = weightings_help())]
    arms: Option<Vec<Weighting>>,
    /// [default: 20000; 30000 for pi0; 6000 for compact]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// [default: 64; 32 for pi0; 128 for compact]
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Take progress from this parquet file, as LeRobot's SARM and Robometer write it
    #[arg(long, value_name = "FILE")]
    progress: Option<PathBuf>,
}

fn weightings_help() -> String {
    let names = |weightings: &[Weighting]| Vec::from_iter(weightings.iter().map(|it| it.name)).join(", ");
    format!("The weightings to train, of {} [default: {}]", names(Weighting::ALL), names(&Weighting::DEFAULT))
}

impl Target {
    pub fn open(self, config: Config) -> Result<Run> {
        let Self { dataset, out, overwrite, shard, .. } = self;
        Run::open(&dataset, config, Options { out, overwrite, shard }, Arc::new(Terminal::default()))
    }
}

/// Copies the named flags, where given, over the same names in a table of the config.
macro_rules! set {
    ($table:expr, $flags:expr, $($name:ident),+) => {{
        $(if $flags.$name.is_some() {
            $table.$name = $flags.$name.clone();
        })+
    }};
}

impl Command {
    /// The config file's settings under this command's flags.
    pub fn config(&self) -> Result<Config> {
        let (common, target, annotating, scoring, training) = match self {
            Self::Run { common, target, annotating, training } => {
                (common, Some(target), Some(annotating), Some(&annotating.scoring), Some(training))
            }
            Self::Annotate { common, target, annotating } | Self::Eval { common, target, annotating, .. } => {
                (common, Some(target), Some(annotating), Some(&annotating.scoring), None)
            }
            Self::Train { common, target, training } => (common, Some(target), None, None, Some(training)),
            Self::Score { common, scoring, .. } => (common, None, None, Some(scoring), None),
            Self::Serve { common, .. } => (common, None, None, None, None),
            Self::Compare(_) | Self::Completions { .. } => return Ok(Config::default()),
        };
        let mut config = common.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        set!(config, common, device, precision);
        if let Some(target) = target {
            set!(config.dataset, target, episodes, task, failed);
            set!(config.weights, target, tau, delta_max);
            config.dataset.skip_broken |= target.skip_broken;
        }
        if let Some(annotating) = annotating {
            set!(config.annotate, annotating, camera);
        }
        if let Some(scoring) = scoring {
            set!(config.annotate, scoring, model, prefixes, max_frames, image_size);
        }
        if let Some(training) = training {
            set!(config.train, training, policy, init, arms, steps, batch_size, seed, progress);
        }
        if let Self::Score { task, .. } = self {
            ensure!(!task.trim().is_empty(), "--task is empty; say what the robot should be doing");
        }
        config.check()?;
        Ok(config)
    }
}
