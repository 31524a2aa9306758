from potluck.privacy.noise import add_noise as add_noise
