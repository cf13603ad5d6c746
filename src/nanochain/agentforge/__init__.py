"""Tools and actions from AgentForge's YAML files."""
