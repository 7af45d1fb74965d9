"""What the dashboard, the report and `shoal status` show. It only listens to events."""
