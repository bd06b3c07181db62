//! Tests that keep the model, `rollcall.xsd` and the JSON in step.

mod forms;
mod generate;
