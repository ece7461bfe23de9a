"""What the commands share: flags, help, the console and TensorBoard."""
