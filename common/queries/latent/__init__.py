"""What a latent study asks beyond a measured one."""
