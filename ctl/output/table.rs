//! Lays rows out in each format. All but the aligned one write as rows arrive.

use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};

use super::{Cell, escape, escape_json};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// rabbitmqctl's table, exactly.
    Tabs,
    Aligned,
    /// A paragraph for each row, and a line for each cell.
    Cards,
    Json,
    Csv,
}

pub struct Table<W> {
    out: W,
    format: Format,
    header: bool,
    columns: Vec<String>,
    started: bool,
    /// Aligned rows wait here until every width is known.
    held: Vec<Vec<(String, Alignment)>>,
}

impl<W: Write> Table<W> {
    pub fn new(out: W, format: Format, header: bool, columns: Vec<String>) -> Self {
        Self { out, format, header, columns, started: false, held: Vec::new() }
    }

    pub fn push(&mut self, row: Vec<Cell>) -> Result {
        let written = match self.format {
            Format::Tabs => self.write_tabs(row),
            Format::Cards => self.write_card(row),
            Format::Json => self.write_json(row),
            Format::Csv => self.write_csv(row),
            Format::Aligned => {
                self.held.push(row.into_iter().map(aligned).collect());
                Ok(())
            }
        };
        self.started = true;
        written.map_err(Error::writing)
    }

    pub fn finish(mut self) -> Result {
        let written = match (self.format, self.started) {
            (Format::Json, true) => writeln!(self.out, "]"),
            (Format::Json, false) => writeln!(self.out, "[]"),
            (Format::Aligned, true) => self.write_aligned(),
            (Format::Aligned | Format::Cards, false) if self.header => writeln!(self.out, "(none)"),
            _ => Ok(()),
        };
        written.and_then(|()| self.out.flush()).map_err(Error::writing)
    }

    fn write_tabs(&mut self, row: Vec<Cell>) -> io::Result<()> {
        if self.header && !self.started {
            writeln!(self.out, "{}", self.columns.join("\t"))?;
        }
        for (index, cell) in row.into_iter().enumerate() {
            write!(self.out, "{}{}", if index == 0 { "" } else { "\t" }, escape(&cell.exact()))?;
        }
        writeln!(self.out)
    }

    fn write_json(&mut self, row: Vec<Cell>) -> io::Result<()> {
        let object = self.columns.iter().cloned().zip(row.into_iter().map(Cell::json)).collect();
        writeln!(self.out, "{}{}", if self.started { "," } else { "[\n" }, escape_json(&object))
    }

    /// Like rabbitmqctl's, it quotes every cell and always has a header.
    fn write_csv(&mut self, row: Vec<Cell>) -> io::Result<()> {
        let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
        if !self.started {
            csv.write_record(&self.columns)?;
        }
        csv.write_record(row.into_iter().map(spreadsheet_safe))?;
        self.out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
    }

    fn write_card(&mut self, row: Vec<Cell>) -> io::Result<()> {
        if self.started {
            writeln!(self.out)?;
        }
        let width = self.columns.iter().map(String::len).max().unwrap_or(0);
        for (column, text) in self.columns.iter().zip(row.into_iter().map(Cell::readable)) {
            let labels = [column.as_str()].into_iter().chain(std::iter::repeat(""));
            for (label, line) in labels.zip(text.lines()) {
                writeln!(self.out, "{}  {}", style(format!("{label:width$}")).bold(), escape(line))?;
            }
        }
        Ok(())
    }

    fn write_aligned(&mut self) -> io::Result<()> {
        if self.header {
            let titles =
                self.columns.iter().zip(&self.held[0]).map(|(name, (_, side))| (style(name).bold().to_string(), *side));
            self.held.insert(0, titles.collect());
        }
        let width = |column: usize| self.held.iter().map(|row| measure_text_width(&row[column].0)).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.columns.len()).map(width).collect();
        for row in &self.held {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|((text, side), &width)| pad_str(text, width, *side, None)).collect();
            writeln!(self.out, "{}", cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}

fn aligned(cell: Cell) -> (String, Alignment) {
    let side = if cell.is_quantity() { Alignment::Right } else { Alignment::Left };
    (escape(&cell.readable()).into_owned(), side)
}

/// A spreadsheet runs text that starts like a formula, unless an apostrophe leads it.
fn spreadsheet_safe(cell: Cell) -> String {
    let is_formula = matches!(&cell, Cell::Text(text) if text.starts_with(['=', '+', '-', '@']));
    format!("{}{}", if is_formula { "'" } else { "" }, escape(&cell.exact()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(format: Format, header: bool, rows: &[(&str, u64)]) -> String {
        let mut out = Vec::new();
        let mut table = Table::new(&mut out, format, header, vec!["name".into(), "size".into()]);
        for &(name, size) in rows {
            table.push(vec![name.into(), Cell::Bytes(size)]).unwrap();
        }
        table.finish().unwrap();
        console::strip_ansi_codes(&String::from_utf8(out).unwrap()).into_owned()
    }

    #[test]
    fn a_pipe_gets_tabs_and_a_name_cannot_forge_a_row() {
        assert_eq!(render(Format::Tabs, true, &[("a\t1\nb", 2000), ("", 0)]), "name\tsize\na\\t1\\nb\t2000\n\t0\n");
        assert_eq!(render(Format::Tabs, false, &[("a", 1)]), "a\t1\n");
    }

    #[test]
    fn a_terminal_gets_columns_aligned_by_display_width() {
        let expected = "name      size\n订单表  2.0 kB\na          1 B\n";
        assert_eq!(render(Format::Aligned, true, &[("订单表", 2000), ("a", 1)]), expected);
    }

    #[test]
    fn a_card_indents_further_lines_and_leaves_out_empty_cells() {
        assert_eq!(render(Format::Cards, true, &[("a\nb", 1), ("", 2)]), "name  a\n      b\nsize  1 B\n\nsize  2 B\n");
    }

    #[test]
    fn json_is_a_typed_array() {
        let json: serde_json::Value = render(Format::Json, false, &[("a\n", 1), ("b", 2)]).parse().unwrap();
        assert_eq!(json, serde_json::json!([{"name": "a\n", "size": 1}, {"name": "b", "size": 2}]));
    }

    #[test]
    fn csv_quotes_everything_keeps_its_header_and_holds_no_formula() {
        let expected = "\"name\",\"size\"\n\"a,\"\"b\",\"1\"\n\"'=1+1\",\"2\"\n";
        assert_eq!(render(Format::Csv, false, &[("a,\"b", 1), ("=1+1", 2)]), expected);
    }

    #[test]
    fn no_rows_means_no_header() {
        let empty = [Format::Tabs, Format::Csv, Format::Json, Format::Aligned].map(|format| render(format, true, &[]));
        assert_eq!(empty, ["", "", "[]\n", "(none)\n"]);
    }
}
