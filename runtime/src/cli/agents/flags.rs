use std::path::PathBuf;

use subjail_agents::{Image, Kind, Schema, Task};
use subjail_base::{Error, Result};
use subjail_launcher::{Options, Request};

// The flags that `agent` and `batch` share, which hold for every task or row.
#[derive(clap::Args)]
pub(super) struct Shared {
    /// The model [default: the role's, or that of your agent's settings]
    #[arg(short, long, value_name = "NAME", help_heading = "Agent")]
    model: Option<String>,
    /// The reasoning effort, such as low or high
    #[arg(long, value_name = "LEVEL", help_heading = "Agent")]
    effort: Option<String>,
    /// One more of the agent's own settings
    #[arg(short, long, value_name = "KEY=VALUE", help_heading = "Agent")]
    config: Vec<String>,
    /// A picture to send with the task
    #[arg(short, long, value_name = "FILE", help_heading = "Agent")]
    image: Vec<PathBuf>,
    /// A JSON Schema that each answer must fit
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    output_schema: Option<PathBuf>,
    /// Start on top of this run's unapplied changes
    #[arg(long, value_name = "RUN", help_heading = "Workspace")]
    from: Vec<String>,
    /// Work on a private copy, so that your edits meanwhile do not show through
    #[arg(long, help_heading = "Workspace")]
    snapshot: bool,
    #[command(flatten)]
    pub options: Options,
}

impl Shared {
    /// A task with all of these flags, and no prompt yet.
    pub fn task(&self) -> Result<Task> {
        let mut task = Task::new("")?;
        task.agent.model.clone_from(&self.model);
        task.agent.effort.clone_from(&self.effort);
        self.config.iter().try_for_each(|assignment| task.agent.configure(assignment))?;
        task.images = self.image.iter().map(|path| Image::read(path)).collect::<Result<_>>()?;
        (task.request, task.output_schema) = (self.request()?, self.output_schema()?);
        Ok(task)
    }

    /// A request for the jail that these flags describe, with no command yet.
    pub fn request(&self) -> Result<Request> {
        let mut request = Request::new([""; 0])?.with_options(self.options.clone());
        (request.from, request.snapshot) = (self.from.clone(), self.snapshot);
        Ok(request)
    }

    pub fn output_schema(&self) -> Result<Option<Schema>> {
        self.output_schema.as_deref().map(Schema::read).transpose()
    }

    /// A flag that was given, and that means something only to an agent.
    pub fn agent_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--model", self.model.is_some()),
            ("--effort", self.effort.is_some()),
            ("--config", !self.config.is_empty()),
            ("--image", !self.image.is_empty()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

/// The agent that `--with` names, which must be the `only` one of a subcommand that is named after it.
pub(super) fn choose_agent(with: Option<Kind>, only: Option<Kind>) -> Result<Option<Kind>> {
    match with.zip(only) {
        Some((other, only)) if other != only => Err(Error::bad_input(
            format!("`subjail {only}` runs only {}, and `--with` names `{other}`", only.title()),
            "use `subjail agent`",
        )),
        _ => Ok(with.or(only)),
    }
}
