"""What a project declares that it depends on."""
