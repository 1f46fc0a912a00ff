"""Teach a stable-baselines3 agent to balance a pole."""

from stable_baselines3 import PPO

PPO("MlpPolicy", "CartPole-v1", seed=0).learn(total_timesteps=6000)
