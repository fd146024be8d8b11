//! Listings: each kind of row names its columns once, and the flags, help, completion and output follow from that.

use std::{io::Write, marker::PhantomData};

use clap::{
    Args,
    builder::{PossibleValue, PossibleValuesParser},
};
use leveret::control::proto::{Reason, Scope};

use crate::{
    context::Context,
    error::{Error, Result},
    names::{self, Kind},
    output::{self, Cell, Output, Table},
};

pub type Column<R> = (&'static str, fn(&R) -> Cell);

pub trait Row: Sized + 'static {
    const COLUMNS: &'static [Column<Self>];
    const DEFAULT: &'static [&'static str];

    /// What rows are sorted by.
    fn key(&self) -> impl Ord;
}

// The columns asked for on the command line.
#[derive(Args)]
pub struct Columns<R: Row> {
    /// What to show, as separate words or joined by commas
    #[arg(value_name = "COLUMN", value_delimiter = ',', value_parser = column_names::<R>(), default_values = R::DEFAULT)]
    columns: Vec<String>,

    #[arg(skip)]
    row: PhantomData<R>,
}

impl<R: Row> Columns<R> {
    pub fn view(&self) -> View<R> {
        View::of(&self.columns)
    }
}

fn column_names<R: Row>() -> PossibleValuesParser {
    // `name, messages` has an empty word after its comma.
    let empty = PossibleValue::new("").hide(true);
    PossibleValuesParser::new(R::COLUMNS.iter().map(|(name, _)| PossibleValue::new(name)).chain([empty]))
}

// Which vhosts a listing covers.
#[derive(Args)]
pub struct Reach {
    /// Cover every vhost, and add a vhost column
    #[arg(long)]
    all_vhosts: bool,
}

impl Reach {
    pub fn scope(&self, ctx: &Context) -> Scope {
        if self.all_vhosts { Scope::default() } else { ctx.scope() }
    }

    pub fn announce(&self, ctx: &Context, what: &str) -> Result {
        let place = if self.all_vhosts { "all vhosts".into() } else { format!("vhost {}", ctx.vhost) };
        ctx.out.banner(format!("Listing {what} for {place}"))
    }

    /// Prints what a listing of this reach gave. Like rabbitmqctl, it takes a missing vhost for an empty one.
    pub async fn print<R: Row>(&self, ctx: &Context, columns: &Columns<R>, rows: Result<Vec<R>>) -> Result {
        let rows = match rows {
            Err(Error::Failed { reason: Some(Reason::NoSuchVhost), message, .. }) => {
                let vhosts = Kind::Vhost.fetch(&ctx.client, &ctx.vhost).await?;
                output::warn(&(message + &names::suggestion(&ctx.vhost, &vhosts)));
                Vec::new()
            }
            rows => rows?,
        };
        self.widen(columns.view()).print(ctx.out, rows)
    }

    pub fn widen<R: Row>(&self, view: View<R>) -> View<R> {
        let names: Vec<_> = view.names().collect();
        if self.all_vhosts && !names.contains(&"vhost") { View::of(&[&["vhost"], &names[..]].concat()) } else { view }
    }
}

/// A choice of columns, in order and without repeats.
pub struct View<R: Row>(Vec<&'static Column<R>>);

impl<R: Row> Default for View<R> {
    fn default() -> Self {
        Self::of(R::DEFAULT)
    }
}

impl<R: Row> View<R> {
    pub fn of(names: &[impl AsRef<str>]) -> Self {
        let mut view = Self(Vec::new());
        for name in names.iter().map(AsRef::as_ref).filter(|name| !name.is_empty()) {
            if !view.names().any(|chosen| chosen == name) {
                view.0.push(R::COLUMNS.iter().find(|(known, _)| *known == name).expect("a known column"));
            }
        }
        if view.0.is_empty() { Self::default() } else { view }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, _)| *name)
    }

    pub fn cells(&self, row: &R) -> Vec<Cell> {
        self.0.iter().map(|(_, cell)| cell(row)).collect()
    }

    pub fn object(&self, row: &R) -> serde_json::Value {
        self.0.iter().map(|(name, cell)| (*name, cell(row).json())).collect()
    }

    pub fn table(&self, out: Output) -> Table<impl Write + use<R>> {
        out.table(self.names().map(str::to_owned).collect())
    }

    pub fn print(&self, out: Output, mut rows: Vec<R>) -> Result {
        rows.sort_by(|a, b| a.key().cmp(&b.key()));
        let mut table = self.table(out);
        rows.iter().try_for_each(|row| table.push(self.cells(row)))?;
        table.finish()
    }
}

#[cfg(test)]
mod tests {
    use leveret::control::proto::Queue;

    use super::*;

    #[test]
    fn columns_keep_their_order_and_drop_repeats() {
        let view = View::<Queue>::of(&["messages", "", "name", "messages"]);
        assert_eq!(view.names().collect::<Vec<_>>(), ["messages", "name"]);
    }

    #[test]
    fn all_vhosts_adds_the_vhost_column_unless_it_is_there() {
        let widened =
            |names: &[&str]| Reach { all_vhosts: true }.widen(View::<Queue>::of(names)).names().collect::<Vec<_>>();
        assert_eq!(widened(&["name"]), ["vhost", "name"]);
        assert_eq!(widened(&["name", "vhost"]), ["name", "vhost"]);
    }
}
