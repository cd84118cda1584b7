//! The difference between two versions of a job, as text.

use crate::client::{
    model::{Change, Diff, FieldDiff},
    text::escaped,
};

/// `verbose` adds what has not changed, and all that a new or removed part holds.
pub fn render(job: &Diff, verbose: bool) -> String {
    let mut page = Page { lines: Vec::new(), verbose };
    page.part(0, job, format!("Job: {:?}", job.id));
    for group in &job.task_groups {
        let updates = group.updates.iter().map(|(what, count)| format!("{count} {what}")).collect::<Vec<_>>();
        page.part(1, group, format!("Task Group: {:?}{}", group.name, remarks(&updates)));
        for task in group.tasks.iter().filter(|task| verbose || task.change != Change::None) {
            page.part(2, task, format!("Task: {:?}{}", task.name, remarks(&task.annotations)));
        }
    }
    page.lines.join("\n")
}

fn remarks(remarks: &[String]) -> String {
    if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join(", ")) }
}

struct Page {
    lines: Vec<String>,
    verbose: bool,
}

impl Page {
    fn line(&mut self, depth: usize, change: Change, text: String) {
        let mark = match change {
            Change::None => "",
            Change::Added => "+",
            Change::Deleted => "-",
            Change::Edited => "+/-",
        };
        self.lines.push(escaped(format!("{mark:<4}{}{text}", "  ".repeat(depth))));
    }

    /// A job, a group or a task.
    fn part(&mut self, depth: usize, part: &Diff, title: String) {
        self.line(depth, part.change, title);
        if self.verbose || part.change == Change::Edited {
            self.members(depth + 1, part);
        }
    }

    fn members(&mut self, depth: usize, owner: &Diff) {
        for FieldDiff { change, name, old, new, annotations } in &owner.fields {
            let value = match change {
                // These say which of several blocks it is.
                Change::None
                    if self.verbose || ["Name", "Label", "DestPath", "Attribute", "Value"].contains(&&**name) =>
                {
                    format!("{new:?}")
                }
                Change::None => continue,
                Change::Added => format!("{new:?}"),
                Change::Deleted => format!("{old:?}"),
                Change::Edited => format!("{old:?} => {new:?}"),
            };
            self.line(depth, *change, format!("{name}: {value}{}", remarks(annotations)));
        }
        for object in &owner.objects {
            self.line(depth, object.change, object.name.clone());
            self.members(depth + 1, object);
        }
    }
}
