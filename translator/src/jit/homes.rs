//! Gives a region, and each loop in it, the assignment of guest registers to host registers that suits it.

use super::graph::{Set, Vertex, members};
use crate::bytecode::REGISTERS;
use crate::host::x64::backend::{Homes, guest_register};

/// What an exchange of two registers costs for each time that control leaves and comes back, in uses of a register
/// that lives in memory: a store and a load each way.
const EXCHANGE_COST: f32 = 4.0;
/// A `set` also delays the next `get`.
const SET_WEIGHT: f32 = 1.5;

#[derive(Default)]
pub(super) struct Assignments {
    /// The pinned assignment, then the others.
    pub homes: Vec<Homes>,
    /// By vertex, its index in `homes`.
    pub chosen: Vec<usize>,
    /// The registers that the region sets.
    pub written: u128,
}

impl Assignments {
    pub fn choose(&mut self, vertices: &[Vertex], pinned: &Homes) {
        self.homes.clear();
        self.homes.push(*pinned);
        self.chosen.clear();
        self.chosen.resize(vertices.len(), 0);
        self.written = 0;
        self.adapt(vertices, 0, Set::MAX >> (Set::BITS as usize - vertices.len()));
        // The walk met outer loops first.
        for (head, vertex) in vertices.iter().enumerate().filter(|(_, vertex)| vertex.body != 0) {
            self.adapt(vertices, head, vertex.body);
        }
    }

    fn adapt(&mut self, vertices: &[Vertex], head: usize, body: Set) {
        let (mut weights, mut crossings) = ([0.0; REGISTERS], 0.0);
        for vertex in members(body).map(|member| &vertices[member]) {
            for op in vertex.block.ops.iter().chain(vertex.stub.ops.iter().filter(|_| vertex.has_stub)) {
                if let Some(register) = guest_register(op) {
                    weights[register] += vertex.runs * if op.is_set() { SET_WEIGHT } else { 1.0 };
                    self.written |= u128::from(op.is_set()) << register;
                }
            }
            let leaving = vertex.arcs.iter().filter(|arc| arc.vertex.is_none_or(|to| body >> to & 1 == 0));
            crossings += vertex.departures + leaving.map(|arc| arc.count).sum::<f32>();
        }
        let outer = &self.homes[self.chosen[head]];
        let homes = outer.adapted(&weights, EXCHANGE_COST * (crossings + 1.0));
        if homes != *outer {
            self.homes.push(homes);
            members(body).for_each(|member| self.chosen[member] = self.homes.len() - 1);
        }
    }
}
