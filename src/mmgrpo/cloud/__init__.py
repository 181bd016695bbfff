"""One description of a cloud job, and one renderer a platform."""
