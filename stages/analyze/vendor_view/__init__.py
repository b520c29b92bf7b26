"""What the vendor's timelines, databases and summaries show, worked out by its rules."""
