//! What the wheel's Python calls: the `awr` command, and the same inference as `awr serve`.

use pyo3::prelude::*;

#[pymodule]
mod rust {
    use std::{ffi::OsString, sync::Arc};

    use anyhow::Result;
    use awr_data::Image;
    use awr_policy::{PolicySettings, Recording};
    use awr_run::{
        Config,
        inference::{self, Inference, RawObservation},
        reporter::Silent,
    };
    use pyo3::prelude::*;
    use serde_json::json;

    /// The state, the environment's state, each camera's height, width and RGB bytes, and the task.
    type Observation = (Vec<f32>, Vec<f32>, Vec<(usize, usize, Vec<u8>)>, String);

    fn raw((state, environment_state, images, task): Observation) -> RawObservation {
        let images = images.into_iter().map(|(height, width, rgb)| Image { height, width, rgb }).collect();
        RawObservation { state, environment_state, images, task }
    }

    #[pyfunction]
    fn main(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| awr::main(args))
    }

    /// As JSON: the keys that a `compact` policy's config has beside LeRobot's own, with their defaults.
    #[pyfunction]
    fn stored_keys() -> Result<String> {
        Ok(json!([PolicySettings::new("compact", &().into())?, Recording::default()]).to_string())
    }

    #[pyclass(frozen)]
    struct Policy(Arc<Inference>);

    #[pymethods]
    impl Policy {
        #[new]
        fn new(py: Python, name: &str) -> Result<Self> {
            py.detach(|| Ok(Self(Arc::new(Inference::load(name, &Config::default(), &Silent)?))))
        }

        /// As JSON.
        fn settings(&self) -> String {
            json!(self.0.config().settings).to_string()
        }

        fn controller(
            &self,
            n_action_steps: usize,
            fps: f32,
            max_speed: f32,
            seed: u64,
        ) -> Result<Controller> {
            inference::Controller::new(self.0.clone(), n_action_steps, fps, max_speed, seed).map(Controller)
        }
    }

    #[pyclass]
    struct Controller(inference::Controller);

    #[pymethods]
    impl Controller {
        fn step(&mut self, py: Python, observe: Py<PyAny>) -> Result<Vec<f32>> {
            py.detach(|| self.0.step(|| Python::attach(|py| Ok(raw(observe.call0(py)?.extract(py)?)))))
        }

        fn chunk(&mut self, py: Python, observation: Observation) -> Result<Vec<Vec<f32>>> {
            py.detach(|| self.0.chunk(raw(observation)))
        }

        fn replan(&mut self) {
            self.0.replan();
        }
    }
}
