//! Text tables for a terminal.

/// Pads each cell to its width. Control characters are escaped, since cells hold users' text.
pub fn row(cells: &[(&str, usize)]) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
    };
    let cell = |(text, width): &(&str, usize)| {
        format!("{:width$}  ", text.chars().map(escape).collect::<String>())
    };
    cells.iter().map(cell).collect::<String>().trim_end().to_owned() + "\n"
}
