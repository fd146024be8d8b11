//! Placing boxes and arrows, from left to right.
//!
//! layout-rs deals the boxes into columns and orders each so that few arrows cross. Its later stages are not used:
//! they panic on some graphs, and its test for cycles takes exponential time.

use layout::adt::dag::{DAG, NodeHandle};
use layout::topo::optimizer::{EdgeCrossOptimizer, RankOptimizer};
use petgraph::algo::has_path_connecting;
use petgraph::graphmap::DiGraphMap;

pub const BOX_HEIGHT: f64 = 46.0;
/// Of a label's monospaced characters.
pub const LETTER_WIDTH: f64 = 7.0;
/// What is kept for an arrow that passes through a column.
const LANE_HEIGHT: f64 = 10.0;
const ROW_GAP: f64 = 26.0;
const LEAST_COLUMN_GAP: f64 = 72.0;
/// Between arrows that join the same two boxes, or that run opposite ways.
const PARALLEL_GAP: f64 = 14.0;
const MARGIN: f64 = 16.0;
const SWEEPS: usize = 9;

pub type Point = (f64, f64);

pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub label: String,
}

pub struct Curve {
    /// As SVG's `d`.
    pub path: String,
    /// The path runs from the edge's end to its start.
    pub reversed: bool,
    pub label_at: Point,
}

pub struct Drawing {
    /// The top left corner of each box.
    pub corners: Vec<Point>,
    /// One for each edge.
    pub curves: Vec<Curve>,
    pub size: Point,
}

/// The boxes and lanes that an edge passes, from left to right. A loop has one.
struct Route {
    stops: Vec<NodeHandle>,
    reversed: bool,
}

/// A box or a lane.
#[derive(Clone, Copy, Default)]
struct Place {
    left: f64,
    width: f64,
    middle: f64,
    height: f64,
}

impl Drawing {
    /// `widths` must not be empty. Where edges form a cycle, the last of them is the one that runs backwards.
    pub fn of(widths: &[f64], edges: &[Edge]) -> Self {
        let (columns, routes) = arrange(widths.len(), edges);
        let mut places = vec![Place { height: LANE_HEIGHT, ..Place::default() }; columns.len()];
        for (place, &width) in places.iter_mut().zip(widths) {
            (place.width, place.height) = (width, BOX_HEIGHT);
        }
        let width = spread_across(&columns, &routes, edges, &mut places);
        let headroom = if routes.iter().any(|route| route.stops.len() == 1) { ROW_GAP } else { 0.0 };
        let height = spread_down(&columns, &mut places, MARGIN + headroom);
        let curve = |(index, route): (usize, &Route)| {
            let parallel = routes[..index].iter().filter(|earlier| earlier.stops == route.stops).count();
            curve(route, &places, [0.0, PARALLEL_GAP, -PARALLEL_GAP][(parallel + usize::from(route.reversed)) % 3])
        };
        Self {
            corners: places[..widths.len()].iter().map(|place| (place.left, place.middle - BOX_HEIGHT / 2.0)).collect(),
            curves: routes.iter().enumerate().map(curve).collect(),
            size: (width, height),
        }
    }
}

/// A graph whose ranks are the columns, with the boxes as its first nodes and lanes as the rest.
fn arrange(boxes: usize, edges: &[Edge]) -> (DAG, Vec<Route>) {
    let (mut columns, mut acyclic, mut routes) = (DAG::new(), DiGraphMap::<usize, ()>::new(), Vec::new());
    columns.set_validate(false);
    let nodes: Vec<_> = (0..boxes).map(|index| (acyclic.add_node(index), columns.new_node()).1).collect();
    for &Edge { from, to, .. } in edges {
        let reversed = from != to && has_path_connecting(&acyclic, to, from, None);
        let (left, right) = if reversed { (to, from) } else { (from, to) };
        let mut stops = vec![nodes[left]];
        if left != right {
            acyclic.add_edge(left, right, ());
            columns.add_edge(nodes[left], nodes[right]);
            stops.push(nodes[right]);
        }
        routes.push(Route { stops, reversed });
    }
    columns.recompute_node_ranks();
    RankOptimizer::new(&mut columns).optimize();
    for Route { stops, .. } in &mut routes {
        let [first, last] = stops[..] else { continue };
        columns.remove_edge(first, last);
        for level in columns.level(first) + 1..columns.level(last) {
            let lane = columns.new_node();
            columns.update_node_rank_level(lane, level, None);
            stops.insert(stops.len() - 1, lane);
        }
        stops.windows(2).for_each(|step| columns.add_edge(step[0], step[1]));
    }
    EdgeCrossOptimizer::new(&mut columns).optimize();
    (columns, routes)
}

/// Centres each column, and leaves room after it for the labels of its arrows. Returns the width.
fn spread_across(columns: &DAG, routes: &[Route], edges: &[Edge], places: &mut [Place]) -> f64 {
    let (mut left, mut right) = (MARGIN, 0.0);
    for column in columns.ranks() {
        let width = column.iter().map(|node| places[node.get_index()].width).fold(0.0, f64::max);
        for node in column {
            let place = &mut places[node.get_index()];
            place.width = if place.width == 0.0 { width } else { place.width };
            place.left = left + (width - place.width) / 2.0;
        }
        let leaving = routes.iter().zip(edges).filter(|(route, _)| column.contains(&route.stops[0]));
        let letters = leaving.map(|(_, edge)| edge.label.chars().count()).max().unwrap_or(0);
        right = left + width;
        left = right + LEAST_COLUMN_GAP + letters as f64 * LETTER_WIDTH;
    }
    right + MARGIN
}

/// Draws each place level with its neighbours, as far as the others in its column allow. Returns the height.
fn spread_down(columns: &DAG, places: &mut [Place], top: f64) -> f64 {
    for sweep in 0..SWEEPS {
        let (rightwards, mut order) = (sweep % 2 == 0, columns.ranks().iter().collect::<Vec<_>>());
        if !rightwards {
            order.reverse();
        }
        for column in order {
            let wish = |&node: &NodeHandle| {
                let neighbours = if rightwards { columns.predecessors(node) } else { columns.successors(node) };
                let neighbours = if neighbours.is_empty() { &[node][..] } else { neighbours };
                neighbours.iter().map(|other| places[other.get_index()].middle).sum::<f64>() / neighbours.len() as f64
            };
            let height = |index: usize| places[column[index].get_index()].height;
            let apart = |upper: usize| height(upper).midpoint(height(upper + 1)) + ROW_GAP;
            // Pushing only down and pushing only up both leave room for all, so their mean does too.
            let mut down: Vec<_> = column.iter().map(wish).collect();
            let mut up = down.clone();
            (1..column.len()).for_each(|index| down[index] = down[index].max(down[index - 1] + apart(index - 1)));
            (1..column.len()).rev().for_each(|index| up[index - 1] = up[index - 1].min(up[index] - apart(index - 1)));
            for (index, node) in column.iter().enumerate() {
                places[node.get_index()].middle = down[index].midpoint(up[index]);
            }
        }
    }
    let highest = places.iter().map(|place| place.middle - place.height / 2.0).fold(f64::MAX, f64::min);
    places.iter_mut().for_each(|place| place.middle = (place.middle + top - highest).round());
    places.iter().map(|place| place.middle + place.height / 2.0).fold(0.0, f64::max) + MARGIN
}

fn curve(route: &Route, places: &[Place], offset: f64) -> Curve {
    let stops: Vec<_> = route.stops.iter().map(|node| places[node.get_index()]).collect();
    if let [only] = stops[..] {
        let (x, y) = (only.left + only.width / 2.0, only.middle - BOX_HEIGHT / 2.0);
        let path = format!("M{} {y}c0 -22 -36 -22 -36 0", x + 18.0);
        return Curve { path, reversed: false, label_at: (x, y - 17.0) };
    }
    let ends = |step: &[Place]| {
        [(step[0].left + step[0].width, step[0].middle + offset), (step[1].left, step[1].middle + offset)]
    };
    let mut path = String::new();
    for [(x0, y0), (x1, y1)] in stops.windows(2).map(ends) {
        let (start, half) = (if path.is_empty() { 'M' } else { 'L' }, x0.midpoint(x1));
        path += &format!("{start}{x0:.1} {y0}C{half:.1} {y0} {half:.1} {y1} {x1:.1} {y1}");
    }
    let [(x0, y0), (x1, y1)] = ends(&stops);
    Curve { path, reversed: route.reversed, label_at: (x0.midpoint(x1), y0.midpoint(y1)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_graph_is_drawn_in_bounds_and_with_no_box_on_another() {
        for seed in 0..400 {
            let (mut random, scale) = (fastrand::Rng::with_seed(seed), if seed % 100 == 97 { 7 } else { 1 });
            let widths: Vec<_> = (0..random.usize(1..9) * scale).map(|_| f64::from(random.u8(60..))).collect();
            let edge =
                |_| Edge { from: random.usize(..widths.len()), to: random.usize(..widths.len()), label: "é".into() };
            let edges: Vec<_> = (0..seed as usize % 14 * scale).map(edge).collect();
            let Drawing { corners, curves, size } = Drawing::of(&widths, &edges);
            assert_eq!((corners.len(), curves.len()), (widths.len(), edges.len()), "seed {seed}");
            for (index, (&(x, y), width)) in corners.iter().zip(&widths).enumerate() {
                assert!(x > 0.0 && y > 0.0 && x + width < size.0 && y + BOX_HEIGHT < size.1, "seed {seed}");
                let is_clear = |(&(left, top), other): (&Point, &f64)| {
                    (top - y).abs() > BOX_HEIGHT || left > x + width || x > left + other
                };
                assert!(corners[..index].iter().zip(&widths).all(is_clear), "seed {seed}");
            }
        }
    }

    /// It has half a billion paths from end to end.
    #[test]
    fn a_ladder_of_diamonds_is_drawn() {
        let edge = |from, to| Edge { from, to, label: String::new() };
        let edges: Vec<_> = (0..58).flat_map(|from| [2, 3].map(|step| edge(from, from / 2 * 2 + step))).collect();
        let corners = Drawing::of(&[80.0; 60], &edges).corners;
        assert!(edges.iter().all(|edge| corners[edge.from].0 < corners[edge.to].0));
    }
}
