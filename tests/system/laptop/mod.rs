//! A day's work from a machine that shares no home with the nodes: the code goes along, the results
//! come back, the job outlives the caller, and a terminal or a port leads to it.

mod detach;
mod fetch;
mod fixtures;
mod logout;
mod ports;
mod sync;
mod terminal;
