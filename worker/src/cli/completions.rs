//! `-completions SHELL`.

use procx_crds::endpoint::DRIVERS;

use super::{Command, catalog::Catalog};
use crate::{Error, Result, commands};

pub fn script(shell: &str) -> Result<String> {
    let drivers = DRIVERS.iter().map(|driver| driver.name).collect::<Vec<_>>().join(" ");
    let names = commands::NAMED.iter().map(|command| command.name).collect::<Vec<_>>().join(" ");
    match shell {
        "bash" => Ok(bash(&drivers, &names)),
        "zsh" => {
            Ok(format!("autoload -U +X bashcompinit && bashcompinit\n{}", bash(&drivers, &names)))
        }
        "fish" => Ok(fish(&drivers, &names)),
        _ => Err(Error::setting("completions", "takes bash, zsh or fish")),
    }
}

fn flags(command: &'static Command, before_each: &str) -> String {
    let names = Catalog::new(command).names().into_iter().chain(["help"]);
    names.map(|name| format!(" {before_each}{name}")).collect()
}

fn bash(drivers: &str, names: &str) -> String {
    let case = |command: &&'static Command| {
        format!("    {}) offers='{}' ;;\n", command.name, flags(command, "-"))
    };
    let cases: String = commands::NAMED.iter().map(case).collect();
    let worker = flags(&commands::work::COMMAND, "-");
    format!(
        r#"_procx() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} offers=
  if [[ ${{COMP_WORDS[COMP_CWORD-1]}} == *-driver ]]; then offers='{drivers}'
  elif [[ $word == -* ]]; then case ${{COMP_WORDS[1]}} in
{cases}    *) offers='{worker}' ;;
  esac
  elif ((COMP_CWORD == 1)); then offers='{names}'
  fi
  COMPREPLY=($(compgen -W "$offers" -- "$word"))
}}
complete -o default -F _procx procx
"#
    )
}

fn fish(drivers: &str, names: &str) -> String {
    let line = |command: &'static Command| {
        let condition = match command.name {
            "" => format!("not __fish_seen_subcommand_from {names}"),
            name => format!("__fish_seen_subcommand_from {name}"),
        };
        format!("complete -c procx -n '{condition}'{}\n", flags(command, "-o "))
    };
    let lines: String = commands::all().map(line).collect();
    format!(
        "{lines}complete -c procx -n __fish_use_subcommand -a '{names}'\ncomplete -c procx -o driver -x -a '{drivers}'\n"
    )
}
