//! One file or folder for each command. Each has its flags as `Args`, and a function that runs it.

pub mod agent;
pub mod alloc;
pub mod bench;
pub mod claims;
pub mod describe;
pub mod doctor;
pub mod drain;
pub mod each;
pub mod gpu_exec;
pub mod health;
pub mod jobs;
pub mod links;
pub mod map;
pub mod run;
pub mod serve;
pub mod shell;
pub mod show;
pub mod status;
pub mod top;
