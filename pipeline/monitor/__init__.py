"""Progress, the dashboard, the report and `shoal status`. They only listen to events."""
