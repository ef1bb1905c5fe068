"""The processes that decode and check media, and what they are asked to do."""
